"""The peer that speed.py starts: a workload trained by PyTorch and transformers, at their fastest settings.

usage: torch_peer.py WORKLOAD eager|compiled|ddp cpu|cuda fp32|bf16|fp16 METRICS_FILE   (ddp under torchrun)
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers

from measure import Workload

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def train(workload: Workload, mode: str, ranks: int) -> list[float]:
    """Returns the seconds that each step took."""
    config = transformers.AutoConfig.from_pretrained(workload.folder, use_cache=False)
    device, dtype = workload.device, DTYPES[workload.precision]
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    model = model.float().train()  # As in weft, the master weights are fp32 at every precision.
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    weights = list(model.parameters())
    settings = workload.run["optimizer"]
    optimizer = torch.optim.AdamW(weights, settings["lr"], weight_decay=settings["weight_decay"], fused=True)
    if mode == "compiled":
        model = torch.compile(model)
    if mode == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    durations = []
    for _ in range(workload.steps):
        windows = torch.randint(config.vocab_size, (workload.global_batch // ranks, workload.seq_len))
        start = time.perf_counter()
        windows = windows.to(device)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = model(input_ids=windows, labels=windows).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(weights, settings["clip_grad_norm"], foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()  # Waits for a GPU to finish the step, as weft does.
        durations.append(time.perf_counter() - start)
    return durations


def main() -> None:
    folder, mode, device, precision, metrics = sys.argv[1:]
    workload = Workload(folder)
    workload.place(device, precision)
    rank, ranks = 0, 1
    if mode == "ddp":
        torch.distributed.init_process_group("gloo")
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    torch.manual_seed(rank)
    durations = train(workload, mode, ranks)
    if rank == 0:
        tokens = workload.global_batch * workload.seq_len
        peak = torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else 0
        rows = (json.dumps({"tokens_per_s": tokens / took, "peak_memory_mib": peak}) for took in durations)
        Path(metrics).write_text("\n".join(rows) + "\n")
    if mode == "ddp":
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
