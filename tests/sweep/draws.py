"""A draw of the sweep: a tiny model, its data and its layouts, as a pure function of a seed and a number."""

import json
import math
import struct
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random
from typing import Any

Settings = dict[str, Any]

FAMILY_FILES = sorted(Path(__file__).resolve().parents[1].glob("golden/families/*.json"))
MOE_FAMILIES = tuple(path.stem for path in FAMILY_FILES if "num_experts_per_tok" in path.read_text())
FAMILIES = (*(path.stem for path in FAMILY_FILES if path.stem not in MOE_FAMILIES), *MOE_FAMILIES)
PLANS = ("megatron", "column", "row", "mixed")
SCHEDULES = ("1f1b", "afab", "zb1p", "zbv")
RECOMPUTATIONS = ("none", "selective", "full")
RANK_WEIGHTS = {1: 3, 2: 16, 3: 9, 4: 31, 5: 2, 6: 14, 7: 1, 8: 17, 9: 1, 10: 1, 12: 2, 16: 3}
STEPS = 3
BYTE_IDS = 257
# The chance that rounding flips a router's near-tie grows with the number of tokens that are routed.
MOST_ROUTED_TOKENS_PER_STEP = 48


@dataclass(frozen=True)
class Model:
    family: str
    vocabulary: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    window: int  # 0: no sliding window.
    tied: bool
    biases: bool
    dropout: float
    experts: int  # 0: a dense model.


@dataclass(frozen=True)
class Layout:
    dp: int
    parallel: Settings  # The keys of the run file's section.
    micro_batch: int  # 0: weft chooses.
    recompute: str

    @property
    def ranks(self) -> int:
        return self.dp * math.prod(int(self.parallel[axis]) for axis in ("tp", "sp", "pp"))

    def overrides(self) -> list[str]:
        settings = {f"parallel.{key}": value for key, value in {"dp": self.dp, **self.parallel}.items()}
        settings["train.recompute"] = self.recompute
        if self.micro_batch:
            settings["train.micro_batch"] = self.micro_batch
        return [
            f"{key}={json.dumps(value, separators=(',', ':'))}".replace('"', "")
            for key, value in settings.items()
        ]


@dataclass(frozen=True)
class Draw:
    number: int
    model: Model
    config: Settings  # config.json
    run: Settings  # The run file, by "section.key".
    documents: list[list[int]]
    imported: bool  # The run starts from a model folder, not from fresh weights.
    layouts: list[Layout]  # With two, the second resumes the first.
    stop_after: int
    pairs: list[Settings]  # DPO's data.

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.run.items()).replace(
            '": ', '" = '
        )
        (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in self.pairs))
        (folder / "fresh.toml").write_text(text + 'model.config = "config.json"\n')
        (folder / "imported.toml").write_text(text + 'model.from = "start/exported"\n')
        write_token_file(folder / "tokens", self.documents)

    def splits_sums(self) -> bool:
        """Whether a token's own sums, over features or over keys, run otherwise than on one rank."""
        return any(layout.parallel["tp"] > 1 or layout.parallel["sp"] > 1 for layout in self.layouts)

    def describe(self) -> str:
        lines = [json.dumps(self.config), json.dumps(self.run | {"imported": self.imported})]
        for layout, stop in zip(self.layouts, (self.stop_after, STEPS), strict=False):
            lines.append(f"to step {stop} on {layout.ranks} ranks: {' '.join(layout.overrides())}")
        return "\n".join(f"  {line}" for line in lines)


def write_token_file(prefix: Path, documents: list[list[int]]) -> None:
    """16-bit ids in Megatron's format, with one sequence for each document."""
    ids, count = [token for document in documents for token in document], len(documents)
    lengths = [len(document) for document in documents]
    offsets = [2 * start for start in accumulate(lengths[:-1], initial=0)]
    prefix.with_suffix(".bin").write_bytes(struct.pack(f"<{len(ids)}H", *ids))
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1)
    tables = struct.pack(f"<{count}i{count}q{count + 1}q", *lengths, *offsets, *range(count + 1))
    prefix.with_suffix(".idx").write_bytes(header + tables)


def divisors(number: int) -> list[int]:
    return [factor for factor in range(1, number + 1) if number % factor == 0]


def chance(random: Random, probability: float) -> bool:
    return random.random() < probability


def draw_model(random: Random) -> Model:
    family = random.choice(FAMILIES + MOE_FAMILIES)  # An MoE has one more axis to cover.
    heads = random.choice((1, 2, 3, 4, 4, 6, 6, 8, 12))
    # A norm over very few features magnifies rounding, so the width stays above 5.
    if family == "gpt2":
        kv_heads, head_dim = (
            heads,
            random.choice([size for size in (1, 2, 3, 5, 8) if 6 <= heads * size <= 36]),
        )
        width = heads * head_dim
    else:
        kv_heads, head_dim = random.choice(divisors(heads)), random.choice((4, 4, 6, 8))
        width = random.choice((7, 10, 13, 16, 21))
    may_have_biases = family in ("llama", "qwen3", "qwen3_moe")
    may_slide = family not in ("gpt2", "llama")
    return Model(
        family=family,
        vocabulary=random.choice((1, 2, 3, 5, 7, 11, 13, 17, 23, 31, 37, 43, 53, 67, 97)),
        width=width,
        mlp_width=random.choice((1, 2, 3, 5, 7, 13, 19)),
        layers=random.choice((1, 2, 2, 3, 4, 4, 5, 6, 8)),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        window=random.choice((1, 2, 3, 5, 9)) if may_slide and chance(random, 0.5) else 0,
        tied=chance(random, 0.5),
        biases=family in ("gpt2", "qwen2") or (may_have_biases and chance(random, 0.5)),
        dropout=random.choice((0, 0, 0.1, 0.3)),
        experts=random.choice((1, 2, 3, 4, 4, 6, 6, 8)) if family in MOE_FAMILIES else 0,
    )


def widened_for_fp8(random: Random, model: Model) -> Model:
    """FP8 takes multiples of 16 on each tensor rank. Some layouts still leave a few layers in bf16."""
    width = 16 * model.heads if model.family == "gpt2" else random.choice((32, 48, 64))
    mlp_width = random.choice((32, 64, 96))
    return replace(
        model,
        vocabulary=max(model.vocabulary, 23),
        width=width,
        mlp_width=mlp_width,
        layers=min(model.layers, 4),
        head_dim=16,
    )


def draw_expert_config(random: Random, model: Model, fp8: bool) -> Settings:
    # FP8's rounding would flip many choices, so there each token takes every expert.
    chosen = model.experts if fp8 else random.randint(1, min(3, model.experts))
    config: Settings = {
        "num_experts_per_tok": chosen,
        # If every expert is chosen the balance loss is constant, and its gradient is nothing but rounding.
        "router_aux_loss_coef": random.choice((0, 0.02, 0.5)) if chosen < model.experts else 0,
    }
    if model.family == "mixtral":
        return config | {"num_local_experts": model.experts}
    return config | {
        "num_experts": model.experts,
        "moe_intermediate_size": random.choice((32, 64) if fp8 else (1, 3, 5, 11)),
        "norm_topk_prob": chance(random, 0.5),
        "decoder_sparse_step": random.choice((1, 1, 1, 2)),
        "mlp_only_layers": [layer for layer in range(model.layers) if chance(random, 0.25)],
    }


def draw_config(random: Random, model: Model, seq_len: int, fp8: bool) -> Settings:
    config: Settings = {
        "model_type": model.family,
        "vocab_size": model.vocabulary,
        "tie_word_embeddings": model.tied,
        # Each product keeps the size of its input, so that every layer shows in the loss.
        "initializer_range": round(model.width**-0.5, 3),
    }
    if model.family == "gpt2":
        return config | {
            "n_embd": model.width,
            "n_inner": model.mlp_width,
            "n_layer": model.layers,
            "n_head": model.heads,
            "n_positions": seq_len + random.choice((0, 3)),
            "scale_attn_by_inverse_layer_idx": chance(random, 0.3),
            **dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), model.dropout),
        }
    config |= {
        "hidden_size": model.width,
        "intermediate_size": model.mlp_width,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "head_dim": model.head_dim,
        "max_position_embeddings": 64,
        "attention_dropout": model.dropout,
        "attention_bias": model.biases,
        "sliding_window": model.window or None,
        "pad_token_id": random.randrange(model.vocabulary) if chance(random, 0.2) else None,
    }
    if model.family == "llama":
        config["mlp_bias"] = model.biases
    if model.family.startswith("qwen"):
        config["use_sliding_window"] = model.window > 0
    if model.family in ("qwen2", "qwen3"):
        config["max_window_layers"] = random.randrange(model.layers)
    return config | draw_expert_config(random, model, fp8) if model.experts else config


def draw_axes(random: Random, model: Model, ranks: int) -> dict[str, int]:
    """Deals the prime factors of the rank count to the axes."""
    axes = dict.fromkeys(("dp", "tp", "sp", "pp"), 1)
    while ranks > 1:
        factor = divisors(ranks)[1]
        ranks //= factor
        takers = ["dp", "tp", "sp"]
        if axes["pp"] * factor <= model.layers:
            takers += ["pp", "pp"] if axes["pp"] == 1 else ["pp"]
        if model.experts and model.experts % factor == 0:
            takers.append("dp")
        axes[random.choice(takers)] *= factor
    return axes


def draw_tensor_split(random: Random, model: Model, tp: int) -> Settings:
    if tp == 1:
        return {}
    if model.heads % tp == 0 and chance(random, 0.85):
        return {"tp_plan": "megatron", "tp_mode": random.choice(("all_reduce", "reduce_scatter"))}
    return {"tp_plan": random.choice(PLANS[1:])}


def draw_pipeline(random: Random, model: Model, pp: int) -> Settings:
    if pp == 1 and chance(random, 0.8):
        return {}
    most_chunks = min(3, model.layers // pp)
    schedule = random.choice(SCHEDULES if most_chunks >= 2 else SCHEDULES[:-1])
    chunks = 2 if schedule == "zbv" else random.randint(1, most_chunks)
    settings: Settings = {"schedule": schedule, "chunks": chunks}
    if chance(random, 0.4):
        cuts = sorted(random.sample(range(1, model.layers), pp * chunks - 1))
        settings["stage_layers"] = [end - begin for begin, end in pairwise([0, *cuts, model.layers])]
    return settings


def draw_layout(random: Random, model: Model, other_ranks: int = 0) -> Layout:
    """Obeys the size rules of docs/layouts.md, on any rank count but `other_ranks`."""
    counts = [count for count in RANK_WEIGHTS if count != other_ranks]
    axes = draw_axes(random, model, random.choices(counts, [RANK_WEIGHTS[count] for count in counts])[0])
    dp = axes.pop("dp")
    expert_splits = divisors(math.gcd(dp, model.experts or 1))
    parallel: Settings = {
        **axes,
        "ep": max(random.choices(expert_splits, k=2)),
        "inner_ring": random.choice(divisors(axes["sp"])),
        "zero": random.randrange(4),
        "zero_size": max(random.choices(divisors(dp * axes["sp"]), k=2)),
        "bucket_mb": random.choice((0.0001, 0.001, 32)),
        "overlap": chance(random, 0.6),
        **draw_tensor_split(random, model, axes["tp"]),
        **draw_pipeline(random, model, axes["pp"]),
    }
    return Layout(dp, parallel, random.choice((0, 1, 1, 2, 3, 5)), random.choice(RECOMPUTATIONS))


def draw_documents(random: Random, vocabulary: int, least_tokens: int) -> list[list[int]]:
    documents: list[list[int]] = []
    while least_tokens > 0:
        documents.append(random.choices(range(vocabulary), k=random.choice((0, 1, 2, 3, 5, 8, 13, 30))))
        least_tokens -= len(documents[-1])
    return documents


def draw_tuning(random: Random, model: Model, seq_len: int) -> tuple[Settings, list[Settings]]:
    """Some of the ways to train a part of a model, or to train it otherwise; and DPO's pairs."""
    run: Settings = {"optimizer.offload": chance(random, 0.5)}
    attention, mlp = ("c_attn", "c_proj") if model.family == "gpt2" else ("v_proj", "o_proj")
    if chance(random, 0.5):
        run |= {
            "lora.rank": random.choice((1, 3, 8)),
            "lora.alpha": 16,
            "lora.dropout": random.choice((0, 0.3)),
        }
        if chance(random, 0.4):
            run |= {"lora.targets": [attention], "lora.modules_to_save": [mlp]}
    elif chance(random, 0.7):
        lowest = (
            ["*.wte.*", "*.wpe.*", "*.h.0.*"]
            if model.family == "gpt2"
            else ["*.embed_tokens.*", "*.layers.0.*"]
        )
        run["train.freeze"] = random.choice((lowest, [f"*.{attention}.weight"], ["*[.]0.*[12jc].weight"]))
    if len(run) > 1 and chance(random, 0.5):
        run["model.quantize"] = "nf4"
    if chance(random, 0.3):
        run["optimizer.groups"] = [{"match": "*[Bfjm].weight", "lr_scale": 2, "weight_decay": 0}]
    if chance(random, 0.35):
        run["optimizer.kind"] = "muon"
    if model.vocabulary < BYTE_IDS:
        return run | {"train.z_loss": random.choice((0, 0.1))}, []

    def text(least: int, most: int) -> str:
        return "".join(random.choices("abcdefgh", k=random.randint(least, most)))

    pairs = [
        {"prompt": text(2, 3), "chosen": "x" + text(0, seq_len - 4), "rejected": text(0, seq_len - 3)}
        for _ in range(11)
    ]
    return run | {"train.objective": "dpo", "data.train": "pairs.jsonl", "data.tokenizer": "bytes"}, pairs


def make_draw(seed: int, number: int, precision: str, tunes: bool = False) -> Draw:
    random = Random(f"{seed} {number}")
    fp8 = precision == "fp8"
    model = widened_for_fp8(random, draw_model(random)) if fp8 else draw_model(random)
    batch = random.choice((1, 2, 3, 4, 5, 7, 9))
    if tunes:
        # Muon scales a gradient that is nothing but rounding up to a whole update, so none may vanish.
        model = replace(model, vocabulary=random.choice((23, 37, BYTE_IDS)), window=model.window and 5)
    longest = MOST_ROUTED_TOKENS_PER_STEP // batch if model.experts else 37
    seq_len = random.choice([length for length in (1, 2, 3, 5, 7, 8, 11, 13, 19, 37) if length <= longest])
    if fp8:
        seq_len += 16  # The roundings of a few tokens do not average out.
    if tunes:
        seq_len += 5
    run: Settings = {
        "data.train": "tokens",
        "data.seq_len": seq_len,
        "data.attention": random.choice(("causal", "document")),
        "data.shuffle": chance(random, 0.5),
        "train.precision": precision,
        "train.steps": STEPS,
        "train.global_batch": batch,
        "train.seed": random.randrange(1000),
        "optimizer.lr": 0.003,
        # With a small eps Adam would hide a gradient's scale, and blow up the rounding of one that is zero.
        "optimizer.eps": 0.01,
        "optimizer.clip_grad_norm": random.choice((0, 1)),
    }
    # Some runs pass the end of an epoch.
    documents = draw_documents(random, model.vocabulary, seq_len * batch * random.randint(1, 4) + 1)
    config = draw_config(random, model, seq_len, fp8)
    layouts, stop_after = [draw_layout(random, model)], STEPS
    if chance(random, 0.5):
        layouts.append(draw_layout(random, model, layouts[0].ranks))
        stop_after = random.randrange(1, STEPS)
    imported = chance(random, 0.5)
    tuning, pairs = draw_tuning(random, model, seq_len) if tunes else ({}, [])
    return Draw(number, model, config, run | tuning, documents, imported, layouts, stop_after, pairs)
