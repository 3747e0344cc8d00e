"""A draw of the sweep: a tiny model, its data and its layouts, as a pure function of a seed and a number."""

import json
import math
import struct
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random

from models import (
    SIGMOID_ROUTED,
    Model,
    Settings,
    chance,
    divisors,
    draw_config,
    draw_model,
    tuned_modules,
    widened_for_fp8,
)

PLANS = ("megatron", "column", "row", "mixed")
SCHEDULES = ("1f1b", "afab", "zb1p", "zbv")
RECOMPUTATIONS = ("none", "selective", "full")
EXACT_KEYS = ("tp", "tp_mode", "tp_plan", "sp", "ulysses", "inner_ring", "ep")
RANK_WEIGHTS = {1: 3, 2: 16, 3: 9, 4: 31, 5: 2, 6: 14, 7: 1, 8: 17, 9: 1, 10: 1, 12: 2, 16: 3}
STEPS = 3
BYTE_IDS = 257
# The chance that rounding flips a router's near-tie grows with the number of tokens that are routed.
MOST_ROUTED_TOKENS_PER_STEP = 48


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
    reference: Layout | None = None  # That of an exact draw. Otherwise it is one rank.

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
        if self.reference:
            lines.append(f"against {self.reference.ranks} ranks: {' '.join(self.reference.overrides())}")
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


def draw_free_keys(random: Random, model: Model, replicas: int, pp: int) -> Settings:
    """With dp, those that an exact run may change."""
    return {
        "pp": pp,
        "zero": random.randrange(4),
        "zero_size": max(random.choices(divisors(replicas), k=2)),
        "bucket_mb": random.choice((0.0001, 0.001, 32)),
        "overlap": chance(random, 0.6),
        **draw_pipeline(random, model, pp),
    }


def draw_layout(random: Random, model: Model, other_ranks: int = 0) -> Layout:
    """Obeys the size rules of docs/reference/limits.md, on any rank count but `other_ranks`."""
    counts = [count for count in RANK_WEIGHTS if count != other_ranks]
    axes = draw_axes(random, model, random.choices(counts, [RANK_WEIGHTS[count] for count in counts])[0])
    dp, tp, sp = axes["dp"], axes["tp"], axes["sp"]
    split = draw_tensor_split(random, model, tp)
    heads = model.heads // tp if split.get("tp_plan") == "megatron" else model.heads
    ulysses = random.choice(divisors(math.gcd(sp, heads)))
    parallel: Settings = {
        "tp": tp,
        "sp": sp,
        "ep": max(random.choices(divisors(math.gcd(dp, model.experts or 1)), k=2)),
        "ulysses": ulysses,
        "inner_ring": random.choice(divisors(sp // ulysses)),
        **split,
        **draw_free_keys(random, model, dp * sp, axes["pp"]),
    }
    return Layout(dp, parallel, random.choice((0, 1, 1, 2, 3, 5)), random.choice(RECOMPUTATIONS))


def draw_exact_twin(random: Random, model: Model, layout: Layout) -> Layout:
    """A layout on another rank count, on which an exact run has the same bits."""
    kept = {key: value for key, value in layout.parallel.items() if key in EXACT_KEYS}
    fixed = kept["tp"] * kept["sp"] * kept["ep"]
    shapes = [
        (groups, pp)
        for groups in range(1, 6)
        for pp in range(1, min(4, model.layers) + 1)
        if layout.ranks != fixed * groups * pp <= max(12, 2 * fixed)
    ]
    groups, pp = random.choice(shapes)
    dp = groups * kept["ep"]
    free = draw_free_keys(random, model, dp * kept["sp"], pp)
    return Layout(dp, kept | free, layout.micro_batch, random.choice(RECOMPUTATIONS))


def draw_documents(random: Random, vocabulary: int, least_tokens: int) -> list[list[int]]:
    documents: list[list[int]] = []
    while least_tokens > 0:
        documents.append(random.choices(range(vocabulary), k=random.choice((0, 1, 2, 3, 5, 8, 13, 30))))
        least_tokens -= len(documents[-1])
    return documents


def draw_tuning(random: Random, model: Model, seq_len: int) -> tuple[Settings, list[Settings]]:
    """Some of the ways to train a part of a model, or to train it otherwise; and DPO's pairs."""
    run: Settings = {"optimizer.offload": chance(random, 0.5)}
    attention, mlp = tuned_modules(model.family)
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
    if model.family in SIGMOID_ROUTED and not tunes:
        run["model.router_bias_rate"] = random.choice((0, 0.05))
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


def make_exact_draw(seed: int, number: int, precision: str) -> Draw:
    """Every second one resumes. Half are tuned, and fp32 stands for the 16-bit types too."""
    random = Random(f"{seed} {number} exact")
    draw = make_draw(seed, number, precision, tunes=chance(random, 0.5))
    reference = draw_layout(random, draw.model)
    while math.prod(int(reference.parallel[axis]) for axis in ("tp", "sp", "ep")) > 8:
        reference = draw_layout(random, draw.model)
    layouts = [draw_exact_twin(random, draw.model, reference)]
    if number % 2 == 1:
        layouts.append(draw_exact_twin(random, draw.model, layouts[0]))
    if precision == "fp32":
        # A padding row is zero, and norms of zero give gradients beyond fp16.
        pads = draw.config.get("text_config", draw.config).get("pad_token_id") is not None
        precision = random.choice(("fp32", "fp32", "bf16", "bf16" if pads else "fp16"))
    return replace(
        draw,
        run=draw.run | {"train.exact": True, "train.precision": precision},
        layouts=layouts,
        stop_after=random.randrange(1, STEPS) if len(layouts) > 1 else STEPS,
        reference=reference,
    )
