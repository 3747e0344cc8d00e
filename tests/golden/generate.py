#!/usr/bin/env python3
"""Trains golden cases with PyTorch and transformers in float64, and writes their answers. Run it by hand.

usage: generate.py [CASE...]     by default, every file in families/ and variants/

It also prints how far PyTorch's own fp32 run is from each answer, which the test's limits are set against.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from inputs import (
    ADAMW,
    ANSWERS,
    BATCH,
    CASES,
    SEQ_LEN,
    STEPS,
    Config,
    config_of,
    text_of,
    token_ids,
    write_model,
)
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

# Router probabilities in fp32 are off by about 1e-7. A nearer tie than this might be decided either way.
LEAST_ROUTING_GAP = 1e-5


class KeepFloat64(torch.overrides.TorchFunctionMode):
    """transformers casts to fp32 in its norms and softmaxes. RoPE's angles start in fp32, and stay so."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if getattr(result, "dtype", None) != torch.float32 or not args:
            return result
        if getattr(args[0], "dtype", None) != torch.float64:
            return result
        if function in (torch.Tensor.float, torch.Tensor.to, torch.Tensor.type):
            return args[0]
        return function(*args, **{**kwargs, "dtype": torch.float64})


def published_tensors(model: Any) -> dict[str, torch.Tensor]:
    """Under their names in a model folder. In memory, transformers stacks and renames the experts."""
    with tempfile.TemporaryDirectory() as folder:
        # Qwen3.5's are published stacked, but would be saved one by one.
        model.save_pretrained(folder, save_original_format="qwen3_5_moe" not in model.config.model_type)
        return {name: tensor.clone() for name, tensor in load_file(Path(folder, "model.safetensors")).items()}


def first_model(config: Config, dtype: torch.dtype) -> Any:
    loader = AutoModelForImageTextToText if "text_config" in config else AutoModelForCausalLM
    blank = loader.from_config(AutoConfig.for_model(**json.loads(json.dumps(config))))
    shapes = {name: list(tensor.shape) for name, tensor in published_tensors(blank).items()}
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder, "model"), config, shapes)
        model, trouble = loader.from_pretrained(
            Path(folder, "model"),
            dtype=dtype,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
    assert not any(trouble.values()), trouble
    return model.to(dtype).train()  # Loading leaves some routers in fp32.


def balance_loss(router_logits: tuple[torch.Tensor, ...], top_k: int) -> torch.Tensor:
    """transformers pools all layers and sequences. weft takes the mean over them, as Megatron does."""
    losses = []
    for logits in (sequence for layer in router_logits for sequence in layer.chunk(BATCH)):
        ranked = logits.softmax(-1).sort(descending=True).values
        gap = (ranked[:, top_k - 1] - ranked[:, top_k]).min()
        assert gap > LEAST_ROUTING_GAP, "two experts nearly tie; change a size in the config"
        losses.append(load_balancing_loss_func((logits,), logits.shape[1], top_k))
    return torch.stack(losses).mean()


def backward(model: Any, sequences: torch.Tensor) -> dict[str, float]:
    config = model.config.get_text_config()
    top_k = config.num_experts_per_tok if hasattr(config, "router_aux_loss_coef") else 0
    output = model(sequences[:, :-1], use_cache=False, **({"output_router_logits": True} if top_k else {}))
    losses = {"loss": torch.nn.functional.cross_entropy(output.logits.transpose(1, 2), sequences[:, 1:])}
    objective = losses["loss"]
    if top_k:
        losses["aux_loss"] = balance_loss(output.router_logits, top_k)
        objective = objective + config.router_aux_loss_coef * losses["aux_loss"]
    objective.backward()
    return {name: loss.item() for name, loss in losses.items()}


def train(config: Config, dtype: torch.dtype) -> dict[str, Any]:
    model = first_model(config, dtype)
    first = published_tensors(model)
    optimizer = torch.optim.AdamW(
        [{"params": [p], "weight_decay": ADAMW["weight_decay"] * (p.ndim > 1)} for p in model.parameters()],
        lr=ADAMW["lr"],
        betas=(ADAMW["beta1"], ADAMW["beta2"]),
        eps=ADAMW["eps"],
    )
    batches = torch.tensor(token_ids(text_of(config)["vocab_size"])).unfold(0, SEQ_LEN + 1, SEQ_LEN)
    steps = []
    for sequences in batches.reshape(STEPS, BATCH, -1):
        optimizer.zero_grad()
        with KeepFloat64():
            losses = backward(model, sequences)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), ADAMW["clip_grad_norm"])
        optimizer.step()
        steps.append(losses | {"grad_norm": norm.item()})
    tensors = {
        name: {"shape": list(last.shape), "update_norm": (last - first[name]).double().norm().item()}
        for name, last in sorted(published_tensors(model).items())
    }
    return {"steps": steps, "tensors": tensors}


def fp32_errors(exact: dict[str, Any], rounded: dict[str, Any]) -> dict[str, float]:
    rows = [[*answer["steps"], *answer["tensors"].values()] for answer in (exact, rounded)]
    worst: dict[str, float] = {}
    for want, got in zip(*rows, strict=True):
        for key in sorted(want.keys() - {"shape"}):
            worst[key] = max(worst.get(key, 0), abs(got[key] - want[key]) / (want[key] or 1))
    return worst


def format_answer(answer: dict[str, Any]) -> str:
    """A line for each step and tensor. Ten digits are the same on any machine."""
    answer = json.loads(json.dumps(answer), parse_float=lambda text: float(f"{float(text):.10g}"))
    steps = ",\n".join(f"  {json.dumps(step)}" for step in answer["steps"])
    tensors = ",\n".join(f'  "{name}": {json.dumps(entry)}' for name, entry in answer["tensors"].items())
    made_by = f"transformers {transformers.__version__}, torch {torch.__version__}"
    return f'{{"made_by": "{made_by}",\n "steps": [\n{steps}],\n "tensors": {{\n{tensors}}}}}\n'


def main() -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for case in sys.argv[1:] or CASES:
        exact, rounded = (train(config_of(case), dtype) for dtype in (torch.float64, torch.float32))
        (ANSWERS / f"{case}.json").write_text(format_answer(exact))
        print(f"{case:24}", *(f"{key} {error:.0e} " for key, error in fp32_errors(exact, rounded).items()))


if __name__ == "__main__":
    main()
