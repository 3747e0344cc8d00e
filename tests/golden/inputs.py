"""What a golden case starts from. The generator and the test both get it here, so no weights are stored."""

import json
import math
import struct
from pathlib import Path
from random import Random
from typing import Any

Config = dict[str, Any]
Shapes = dict[str, list[int]]

HERE = Path(__file__).parent
FAMILIES = {path.stem: path for path in sorted(HERE.glob("families/*.json"))}
CASES = FAMILIES | {path.stem: path for path in sorted(HERE.glob("variants/*.json"))}
ANSWERS = HERE / "answers"

STEPS, BATCH, SEQ_LEN = 3, 2, 24
# Under `optimizer` in a run file. With a small eps, Adam would hide a gradient's scale.
ADAMW = {"lr": 0.02, "beta1": 0.8, "beta2": 0.9, "eps": 0.01, "weight_decay": 0.1, "clip_grad_norm": 1.0}
# PyTorch draws other masks than weft does.
NO_DROPOUT = dict.fromkeys(("attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
# Ten times a fresh model's spread. Attention is then far from uniform, so that positions show in the loss.
LARGEST_WEIGHT = 0.35


def config_of(case: str) -> Config:
    return dict(json.loads(CASES[case].read_text()), **NO_DROPOUT)


def text_of(config: Config) -> Config:
    """The language model's part of a config that may have other towers."""
    return dict(config.get("text_config", config))


def token_ids(vocab_size: int) -> list[int]:
    """One document. Each sequence's last label is the first input of the next."""
    random = Random("tokens")  # Of its methods, only random() is the same in every Python.
    return [int(random.random() * vocab_size) for _ in range(STEPS * BATCH * SEQ_LEN + 1)]


def first_weights(family: str, name: str, shape: list[int]) -> list[float]:
    """Norm gains and biases are random too, so that a dropped one shows."""
    random = Random(name)
    is_gain = len(shape) == 1 and name.endswith((".weight", "scale", "scalar"))
    is_added_to_one = family.startswith(("gemma2", "gemma3", "qwen3_5")) and "linear_attn" not in name
    mean = 1 if is_gain and not is_added_to_one else 0
    return [mean + LARGEST_WEIGHT * (2 * random.random() - 1) for _ in range(math.prod(shape))]


def write_model(folder: Path, config: Config, shapes: Shapes) -> None:
    header, data = {}, b""
    for name, shape in shapes.items():
        begin = len(data)
        data += struct.pack(f"<{math.prod(shape)}f", *first_weights(config["model_type"], name, shape))
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [begin, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
