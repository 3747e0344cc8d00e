"""The models of the sweep: each family's config, with sizes and options drawn at random."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

Settings = dict[str, Any]

FAMILY_FILES = sorted(Path(__file__).resolve().parents[1].glob("golden/families/*.json"))
MOE_FAMILIES = tuple(path.stem for path in FAMILY_FILES if "num_experts" in path.read_text())
FAMILIES = (*(path.stem for path in FAMILY_FILES if path.stem not in MOE_FAMILIES), *MOE_FAMILIES)
WRAPPED = {path.stem for path in FAMILY_FILES if "text_config" in json.loads(path.read_text())}


def families_like(*starts: str) -> set[str]:
    return {family for family in FAMILIES if family.startswith(starts)}


MAY_SLIDE = set(FAMILIES) - families_like("gpt2", "llama", "granite", "olmo2", "deepseek", "glm", "qwen3_5")
MAY_HAVE_BIASES = set(FAMILIES) - {"mistral", "mixtral", "phi3"}
SIGMOID_ROUTED = {"deepseek_v3", "glm4_moe"}
UNGROUPED = {"gpt2", "deepseek_v3"}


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
    return Model(
        family=family,
        vocabulary=random.choice((1, 2, 3, 5, 7, 11, 13, 17, 23, 31, 37, 43, 53, 67, 97)),
        width=width,
        mlp_width=random.choice((1, 2, 3, 5, 7, 13, 19)),
        layers=random.choice((1, 2, 2, 3, 4, 4, 5, 6, 8)),
        heads=heads,
        kv_heads=heads if family in UNGROUPED else kv_heads,
        head_dim=head_dim,
        window=random.choice((1, 2, 3, 5, 9)) if family in MAY_SLIDE and chance(random, 0.5) else 0,
        tied=chance(random, 0.5),
        biases=family in ("gpt2", "qwen2") or (family in MAY_HAVE_BIASES and chance(random, 0.5)),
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
    if model.family in ("mixtral", "gpt_oss"):
        return config | {"num_local_experts": model.experts}
    config["moe_intermediate_size"] = random.choice((32, 64) if fp8 else (1, 3, 5, 11))
    if model.family == "gemma4":
        own = {"enable_moe_block": True, "num_experts": model.experts, "top_k_experts": chosen}
        return config | own | {"router_aux_loss_coef": 0}
    if model.family in families_like("qwen3_5"):
        return config | {"num_experts": model.experts, "shared_expert_intermediate_size": model.mlp_width}
    if model.family in SIGMOID_ROUTED:
        groups = random.choice([1, *divisors(model.experts)[:-1]])
        return config | {
            "router_aux_loss_coef": 0,
            "n_routed_experts": model.experts,
            "n_group": groups,
            "topk_group": random.randint(-(-chosen * groups // model.experts), groups),
            "n_shared_experts": random.randrange(3),
            "norm_topk_prob": chance(random, 0.5),
            "first_k_dense_replace": random.randrange(2),
        }
    return config | {
        "num_experts": model.experts,
        "norm_topk_prob": chance(random, 0.5),
        "decoder_sparse_step": random.choice((1, 1, 1, 2)),
        "mlp_only_layers": [layer for layer in range(model.layers) if chance(random, 0.25)],
    }


def draw_partial_rope(random: Random, model: Model, seq_len: int) -> Settings:
    pairs = random.randint(1, model.head_dim // 2)
    config: Settings = {"partial_rotary_factor": min(1, (2 * pairs + 0.5) / model.head_dim)}
    if model.family == "phi3" and chance(random, 0.5):
        factors = {
            f"{kind}_factor": [1 + random.random() for _ in range(pairs)] for kind in ("short", "long")
        }
        config["original_max_position_embeddings"] = max(2, seq_len - random.randrange(2))
        config["rope_scaling"] = {"type": "longrope", **factors}
    return config


def draw_gemma4(random: Random, model: Model, fp8: bool) -> Settings:
    full = [chance(random, 0.5) for _ in range(model.layers - 1)] + [True]
    # The layers that share keys need an earlier one of their type.
    first_sharing = random.choice([i for i in range(1, model.layers + 1) if set(full[i:]) <= set(full[:i])])
    return {
        "layer_types": ["full_attention" if is_full else "sliding_attention" for is_full in full],
        "num_kv_shared_layers": model.layers - first_sharing,
        "use_double_wide_mlp": chance(random, 0.5),
        "global_head_dim": model.head_dim + (16 if fp8 else random.choice((0, 2, 8))),
        "attention_k_eq_v": chance(random, 0.5),
        "num_global_key_value_heads": random.choice(divisors(model.heads)),
        "hidden_size_per_layer_input": random.choice((0, 6, 9)),
        "vocab_size_per_layer_input": model.vocabulary,
        "final_logit_softcapping": random.choice((None, 2.0)),
        # Its scores are unscaled. With q and k of full length, each softmax would magnify rounding.
        "rms_norm_eps": 0.9,
    }


def draw_family_options(random: Random, model: Model, seq_len: int, fp8: bool) -> Settings:
    def size(*choices: int) -> int:
        return 16 if fp8 else random.choice(choices)

    config: Settings = {}
    if model.family in families_like("gemma", "olmo", "qwen3_5", "deepseek"):
        # A norm of a branch that is nearly zero would magnify its rounding.
        config["rms_norm_eps"] = 0.01
    if model.family in families_like("phi3", "glm", "qwen3_5"):
        config |= draw_partial_rope(random, model, seq_len)
    if model.family in families_like("gemma4"):
        return config | draw_gemma4(random, model, fp8)
    if model.family in families_like("qwen3_5"):
        return config | {
            "full_attention_interval": random.choice((2, 3, 4)),
            "linear_num_key_heads": model.heads,
            "linear_num_value_heads": model.heads * random.choice((1, 2)),
            "linear_key_head_dim": size(4, 7),
            "linear_value_head_dim": size(4, 5),
            "linear_conv_kernel_dim": random.choice((1, 2, 4)),
        }
    if model.family == "deepseek_v3":
        return config | {
            "q_lora_rank": random.choice((None, size(6, 9))),
            "kv_lora_rank": size(6, 11),
            "qk_nope_head_dim": size(1, 4),
            "qk_rope_head_dim": model.head_dim,
            "v_head_dim": size(3, 8),
            "rope_interleave": chance(random, 0.5),
        }
    caps = dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping"), 1.5)
    own: dict[str, Settings] = {
        "smollm3": {
            "no_rope_layer_interval": 2,
            "use_sliding_window": model.window > 0,
            "mlp_bias": model.biases,
        },
        "granite": {
            "embedding_multiplier": 3,
            "residual_multiplier": 0.4,
            "attention_multiplier": 0.3,
            "logits_scaling": 2,
            "mlp_bias": model.biases,
        },
        "phi3": {"resid_pdrop": model.dropout},
        "gemma2": {"query_pre_attn_scalar": 5, **caps},
        "gemma3": {"query_pre_attn_scalar": 5, "sliding_window_pattern": 2},
        "glm4_moe": {"use_qk_norm": chance(random, 0.5)},
    }
    return config | own.get(model.family.removesuffix("_text"), {})


def draw_config(random: Random, model: Model, seq_len: int, fp8: bool) -> Settings:
    config = draw_text_config(random, model, seq_len, fp8)
    if model.family not in WRAPPED:
        return config
    return {"model_type": model.family, "tie_word_embeddings": model.tied, "text_config": config}


def tuned_modules(family: str) -> tuple[str, str]:
    """One for an adapter, and another to train whole. The first layer has both."""
    if family in families_like("qwen3_5"):
        return "in_proj_qkv", "out_proj"
    special = {"gpt2": "c_attn", "phi3": "qkv_proj", "deepseek_v3": "kv_b_proj"}
    first = "q_proj" if family in families_like("gemma4") else special.get(family, "v_proj")
    return first, "c_proj" if family == "gpt2" else "o_proj"


def draw_text_config(random: Random, model: Model, seq_len: int, fp8: bool) -> Settings:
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
    config |= draw_family_options(random, model, seq_len, fp8)
    return config | draw_expert_config(random, model, fp8) if model.experts else config
