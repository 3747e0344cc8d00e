"""Each example is planned on its GPUs or trained, and the averaging recipe gives the mean."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import unittest
from pathlib import Path
from unittest import mock

from harness import LLAMA, TIME_LIMIT_SECONDS, WeftTest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
RECIPE_PYTHON = ROOT / "build/lint-venv/bin/python"

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIGS = {
    SMOLLM2: LLAMA
    | {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    | {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True},
    "meta-llama/Meta-Llama-3-8B-Instruct": json.loads((EXAMPLES / "llama3-8b-long/config.json").read_text()),
}
PLANNED = {
    "chat/run.toml": (1, "rtx-4090"),
    "llama3-8b-qlora/run.toml": (1, "rtx-4090"),
    "gpt2-124m/run.toml": (8, "a100"),
    "llama3-8b-long/run.toml": (32, "h100"),
    "mixtral-8x7b/run.toml": (64, "h100"),
}
TRAINED = {"smollm2/lora.toml": "valid_loss", "smollm2/dpo.toml": "valid_reward_margin"}
IN_THE_FIRST_RUN = {"tiny/run.toml"}


class Examples(WeftTest):
    def test_none_is_left_out(self):
        found = {str(path.relative_to(EXAMPLES)) for path in EXAMPLES.glob("*/*.toml")}
        self.assertEqual(found, {*PLANNED, *TRAINED, *IN_THE_FIRST_RUN})

    def test_each_gpu_example_fits_its_cards_as_it_stands(self):
        for name, (ranks, card) in PLANNED.items():
            with self.subTest(name):
                run = tomllib.loads((EXAMPLES / name).read_text())
                # Keys on the command line are held.
                layout = {"tp": 1, "sp": 1, "pp": 1, "ep": 1, "zero": 0} | run.get("parallel", {})
                layout |= {"ulysses": 1, "schedule": "1f1b", "chunks": 1}
                held = [f"--parallel.{key}={value}" for key, value in layout.items()]
                held.append(f"--train.recompute={run['train'].get('recompute', 'none')}")
                micro_batch = run["train"].get("micro_batch", 8192 // run["data"]["seq_len"])
                held.append(f"--train.micro_batch={micro_batch}")
                if "from" in run["model"]:
                    self.write("published.json", json.dumps(CONFIGS[run["model"]["from"]]))
                    held += ["--model.from=", "--model.config=published.json"]
                words = ("plan", str(EXAMPLES / name), f"--ranks={ranks}", f"--gpu={card}", "--json", *held)
                settings = json.loads(self.weft(*words).stdout)[0]["settings"]
                self.assertEqual(settings["parallel.pp"], layout["pp"])

    def test_the_laptop_examples_train_on_their_own_data(self):
        self.train("train.steps=1", "train.out=first")
        self.weft("export", "first", "base")
        self.enterContext(mock.patch.dict(os.environ, HF_HUB_CACHE=str(self.folder / "hub")))
        self.cache_model("base", "hub", SMOLLM2)
        shutil.copytree(EXAMPLES / "smollm2", self.folder / "smollm2", ignore=shutil.ignore_patterns("runs"))
        subprocess.run([sys.executable, self.folder / "smollm2/make_data.py"], check=True)
        for name, metric in TRAINED.items():
            with self.subTest(name):
                # The stand-in's tokens are bytes, and it has no template.
                changes = ("--data.seq_len=256", "--data.chat_template=chatml", "--train.device=cpu")
                self.weft("train", name, *changes, "--train.steps=10", "--train.out=" + Path(name).stem)
                before, after = self.column(metric, Path(name).stem)
                self.assertNotEqual(before, after)


@unittest.skipUnless(RECIPE_PYTHON.exists(), "scripts/install-deps --lint installs h5py and safetensors")
class Averaging(WeftTest):
    def python(self, *words):
        return subprocess.run(
            [RECIPE_PYTHON, *words],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )

    def average(self, *settings):
        self.train("train.steps=2", "checkpoint.every=1", "parallel.zero=1", *settings, ranks=2)
        checkpoints = [f"out/checkpoints/step-00000{step}" for step in (1, 2)]
        for checkpoint, export in zip(checkpoints, "ab", strict=True):
            self.weft("export", checkpoint, export)
        return self.python(EXAMPLES / "recipes/average.py", "b", "mean", *checkpoints)

    def test_the_result_is_the_mean_of_the_exports_and_loads(self):
        self.assertEqual(self.average().stderr, "")
        compared = self.python(
            "-c",
            "from safetensors.numpy import load_file\n"
            "a, b, mean = (load_file(f'{name}/model.safetensors') for name in ('a', 'b', 'mean'))\n"
            "print(max(abs((a[name] + b[name]) / 2 - mean[name]).max() for name in a))",
        )
        self.assertEqual(float(compared.stdout), 0)
        self.assertIsNone(self.evaluate("model.from=mean")["step"])

    def test_a_lora_run_is_refused_and_leaves_nothing(self):
        self.assertIn("average exports instead", self.average("lora.rank=2").stderr)
        self.assertFalse([*self.folder.glob("mean"), *self.folder.glob("tmp*")])
