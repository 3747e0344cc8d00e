"""Which pairs of features met on one layout, out of those that can."""

from collections.abc import Iterable
from itertools import combinations

from draws import PLANS, RECOMPUTATIONS, SCHEDULES, Draw, Layout
from models import FAMILIES, MAY_HAVE_BIASES, MAY_SLIDE, MOE_FAMILIES, UNGROUPED

Pair = tuple[str, str]

# A layout has at most one value of each.
CHOICES: dict[str, tuple[str, ...]] = {
    "family": FAMILIES,
    "tp_plan": PLANS,
    "schedule": SCHEDULES,
    "recompute": RECOMPUTATIONS,
    "zero": ("0", "1", "2", "3"),
    "leg": ("whole", "stopped", "resumed"),
}
# The values that a feature leaves open, where it does not leave all.
NEEDS: dict[str, dict[str, set[str]]] = {
    **{f"{key}={value}": {key: {value}} for key, values in CHOICES.items() for value in values},
    "ep": {"family": set(MOE_FAMILIES)},
    "expert_replicas": {"family": set(MOE_FAMILIES)},
    "mlp_only_layers": {"family": {"qwen3_moe"}},
    "sliding_window": {"family": MAY_SLIDE},
    "biases": {"family": MAY_HAVE_BIASES},
    "reduce_scatter": {"tp_plan": {"megatron"}},
    "shared_kv_heads": {"tp_plan": {"megatron"}, "family": set(FAMILIES) - UNGROUPED},
}


def switches(draw: Draw, layout: Layout) -> dict[str, bool]:
    model, parallel, batch = draw.model, layout.parallel, draw.run["train.global_batch"]
    return {
        "dp": layout.dp > 1,
        **{axis: parallel[axis] > 1 for axis in ("tp", "sp", "ulysses", "pp", "ep")},
        "expert_replicas": 1 < parallel["ep"] < layout.dp * parallel["sp"],
        "mlp_only_layers": bool(draw.config.get("mlp_only_layers")),
        "sliding_window": model.window > 0,
        "biases": model.biases,
        "tied_head": model.tied,
        "dropout": model.dropout > 0,
        "documents": draw.run["data.attention"] == "document",
        "imported": draw.imported,
        "reduce_scatter": parallel.get("tp_mode") == "reduce_scatter",
        "shared_kv_heads": parallel.get("tp_plan") == "megatron" and model.kv_heads % parallel["tp"] != 0,
        "inner_ring": 1 < parallel["inner_ring"] < parallel["sp"] // parallel["ulysses"],
        "chunks": parallel.get("chunks", 1) > 1,
        "stage_layers": "stage_layers" in parallel,
        "zero_size": 1 < parallel["zero_size"] < layout.dp * parallel["sp"],
        "small_buckets": parallel["bucket_mb"] < 1,
        "no_overlap": not parallel["overlap"],
        "micro_batches": 0 < layout.micro_batch * layout.dp < batch,
        "idle_ranks": batch < layout.dp or draw.run["data.seq_len"] < parallel["sp"],
    }


def values(draw: Draw, layout: Layout) -> list[str]:
    stops = "stopped" if len(draw.layouts) > 1 else "whole"
    chosen = {
        **layout.parallel,
        "family": draw.model.family,
        "recompute": layout.recompute,
        "leg": stops if layout is draw.layouts[0] else "resumed",
    }
    return [f"{key}={chosen[key]}" for key in CHOICES if key in chosen]


def can_meet(first: str, second: str) -> bool:
    one, other = NEEDS.get(first, {}), NEEDS.get(second, {})
    return all(one[key] & other[key] for key in one.keys() & other.keys())


def list_pairs(title: str, pairs: Iterable[Pair]) -> list[str]:
    partners: dict[str, list[str]] = {}
    for first, second in sorted(pairs):
        partners.setdefault(first, []).append(second)
    return [f"{title} {first} with: {' '.join(seconds)}" for first, seconds in partners.items()]


def coverage_report(draws: list[Draw]) -> str:
    names, covered = set(NEEDS), set[Pair]()
    for draw in draws:
        for layout in draw.layouts:
            states = switches(draw, layout)
            names |= states.keys()
            present = values(draw, layout) + [name for name, is_on in states.items() if is_on]
            covered.update(combinations(sorted(present), 2))
    possible = {pair for pair in combinations(sorted(names), 2) if can_meet(*pair)}
    assert covered <= possible, f"NEEDS rules out {covered - possible}"
    total = f"covered {len(covered)} of the {len(possible)} possible pairs of {len(names)} features"
    return "\n".join([*list_pairs("covered", covered), *list_pairs("missed", possible - covered), total])
