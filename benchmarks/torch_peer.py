"""The peer that speed.py starts: a workload trained by PyTorch and transformers, at their fastest settings.

usage: torch_peer.py WORKLOAD eager|compiled|ddp METRICS_FILE      (ddp under torchrun)
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers

from measure import Workload


def train(workload: Workload, mode: str, ranks: int) -> list[float]:
    """Returns the seconds that each step took."""
    config = transformers.AutoConfig.from_pretrained(workload.folder, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa").float().train()
    weights = list(model.parameters())
    settings = workload.run["optimizer"]
    optimizer = torch.optim.AdamW(weights, settings["lr"], weight_decay=settings["weight_decay"], fused=True)
    if mode == "compiled":
        model = torch.compile(model)
    if mode == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    durations = []
    for _ in range(workload.run["train"]["steps"]):
        windows = torch.randint(config.vocab_size, (workload.global_batch // ranks, workload.seq_len))
        start = time.perf_counter()
        model(input_ids=windows, labels=windows).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, settings["clip_grad_norm"], foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        durations.append(time.perf_counter() - start)
    return durations


def main() -> None:
    folder, mode, metrics = sys.argv[1:]
    workload = Workload(folder)
    rank, ranks = 0, 1
    if mode == "ddp":
        torch.distributed.init_process_group("gloo")
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    torch.manual_seed(rank)
    durations = train(workload, mode, ranks)
    if rank == 0:
        tokens = workload.global_batch * workload.seq_len
        rows = (json.dumps({"tokens_per_s": tokens / seconds}) for seconds in durations)
        Path(metrics).write_text("\n".join(rows) + "\n")
    if mode == "ddp":
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
