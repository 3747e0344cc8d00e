"""The peer that speed.py starts: a workload trained by PyTorch and transformers, at their fastest settings.

usage: torch_peer.py WORKLOAD eager|compiled|ddp|lora cpu|cuda fp32|bf16|fp16 STEPS_IN_A_TURN

It takes one untimed step, and then a turn for each line of input: with no input, it only fills the compiler's
cache. For ddp, the environment gives RANK, WORLD_SIZE, and STORE, a new file where the ranks meet.
"""

import importlib
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable

import torch
import transformers

import standby
from measure import Workload

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def make_step(workload: Workload, mode: str, ranks: int) -> Callable[[], float]:
    """The function that it returns takes a step, and returns the seconds that this took."""
    config = transformers.AutoConfig.from_pretrained(workload.folder, use_cache=False)
    device, dtype = workload.device, DTYPES[workload.precision]
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    if mode == "lora":
        peft = importlib.import_module("peft")  # The other modes do without it.
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    model = model.float().train()  # As in weft, the master weights are fp32 at every precision.
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    settings = workload.run["optimizer"]
    optimizer = torch.optim.AdamW(weights, settings["lr"], weight_decay=settings["weight_decay"], fused=True)
    if mode == "compiled":
        model = torch.compile(model)
    if mode == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def step() -> float:
        sequences = torch.randint(config.vocab_size, (workload.global_batch // ranks, workload.seq_len))
        start = time.perf_counter()
        sequences = sequences.to(device)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = model(input_ids=sequences, labels=sequences).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(weights, settings["clip_grad_norm"], foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()  # Waits for a GPU to finish the step, as weft does.
        return time.perf_counter() - start

    return step


def prepare() -> Callable[[], standby.Answer]:
    folder, mode, device, precision, steps = sys.argv[1:]
    workload = Workload(folder)
    workload.place(device, precision)
    rank, ranks = 0, 1
    if mode == "ddp":
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        store = torch.distributed.FileStore(os.environ["STORE"], ranks)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    torch.manual_seed(rank)
    step = make_step(workload, mode, ranks)
    step()

    def take_turn() -> standby.Answer:
        tokens = workload.global_batch * workload.seq_len
        return {
            "tokens_per_s": statistics.median(tokens / step() for _ in range(int(steps))),
            "resident_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "peak_memory_mib": torch.cuda.max_memory_allocated() / 2**20 if device == "cuda" else 0,
        }

    return take_turn


if __name__ == "__main__":
    standby.serve(prepare)
