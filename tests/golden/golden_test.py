"""weft's arithmetic against answers from transformers, which generate.py wrote."""

import json
import math
import re
import shutil
import struct
import sys
from pathlib import Path

import inputs
from harness import WeftTest

# Relative errors: about ten times what PyTorch's own fp32 run is off by, as generate.py prints it.
LIMITS = {"loss": 2e-6, "aux_loss": 7e-7, "grad_norm": 1e-5, "update_norm": 6e-5}

RUN = {
    "model.from": "model",
    "data.train": "tokens",
    "data.seq_len": inputs.SEQ_LEN,
    "data.shuffle": False,
    "train.out": "out",
    "train.steps": inputs.STEPS,
    "train.global_batch": inputs.BATCH,
    "train.device": "cpu",
    "train.precision": "fp32",
    "train.threads": 1,
    "schedule.decay": "constant",
} | {f"optimizer.{key}": value for key, value in inputs.ADAMW.items()}


def read_tensors(model: Path) -> dict[str, memoryview]:
    raw = (model / "model.safetensors").read_bytes()
    (size,) = struct.unpack_from("<Q", raw)
    header, data = json.loads(raw[8 : 8 + size]), memoryview(raw[8 + size :])
    header.pop("__metadata__", None)
    return {name: data[slice(*entry["data_offsets"])].cast("f") for name, entry in header.items()}


class Golden(WeftTest):
    def errors(self, case: str, changes: inputs.Config) -> list[tuple[str, float, str]]:
        """Trains the case with changes to its config. Returns each measure, its error and its place."""
        answer = json.loads((inputs.ANSWERS / f"{case}.json").read_text())
        config = inputs.config_of(case) | changes
        for leftover in ("model", "out", "exported"):
            shutil.rmtree(self.folder / leftover, ignore_errors=True)
        shapes = {name: tensor["shape"] for name, tensor in answer["tensors"].items()}
        inputs.write_model(self.folder / "model", config, shapes)
        self.write_tokens("tokens", inputs.token_ids(inputs.text_of(config)["vocab_size"]))
        self.write("run.toml", "".join(f"{key} = {json.dumps(value)}\n" for key, value in RUN.items()))
        self.train()
        self.weft("export", "out", "exported", "--dtype=fp32")

        errors = []
        for row, step in zip(self.rows(), answer["steps"], strict=True):
            errors += [(key, abs(row[key] / want - 1), f"step {row['step']}") for key, want in step.items()]
        first, last = read_tensors(self.folder / "model"), read_tensors(self.folder / "exported")
        self.assertCountEqual(last, shapes)
        for name, tensor in answer["tensors"].items():
            update_norm = math.dist(last[name], first[name])
            # A tensor that is not trained must not move at all.
            error = abs(update_norm - tensor["update_norm"]) / (tensor["update_norm"] or sys.float_info.min)
            errors.append(("update_norm", error, name))
        return errors

    def test_every_case_trains_as_in_transformers(self) -> None:
        for case in inputs.CASES:
            with self.subTest(case):
                for measure, error, where in self.errors(case, {}):
                    self.assertLessEqual(error, LIMITS[measure], f"{measure} of {where}")

    def test_a_slightly_different_model_fails(self) -> None:
        llama3 = inputs.config_of("llama-rope-llama3")["rope_scaling"]
        for case, changes in (
            ("gpt2", {"activation_function": "gelu"}),
            ("llama", {"rms_norm_eps": 1e-5}),
            ("llama", {"rope_theta": 10100}),
            ("llama-rope-llama3", {"rope_scaling": llama3 | {"high_freq_factor": 4.1}}),
            ("mistral", {"sliding_window": 6}),
            ("mixtral", {"router_aux_loss_coef": 0.101}),
        ):
            with self.subTest(case, **changes):
                worst = max(error / LIMITS[measure] for measure, error, _ in self.errors(case, changes))
                self.assertGreater(worst, 1)

    def test_every_family_has_a_case(self) -> None:
        self.write("config.json", json.dumps({"model_type": "unheard_of"}))
        choices = self.train(status=2).partition("; use ")[2]
        self.assertCountEqual(re.split(", | or ", choices.strip()), inputs.FAMILIES)
        for family in inputs.FAMILIES:
            self.assertEqual(inputs.config_of(family)["model_type"], family)
