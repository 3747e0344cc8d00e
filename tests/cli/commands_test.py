"""export, inspect, generate, overrides, Hub names, help, and checkpoints as other programs see them."""

import importlib.util
import json
import math
import os
import shutil
import struct
from unittest import mock

from harness import LLAMA_PARAMETERS, SENTENCE, Row, WeftTest


def read_safetensors(content: bytes) -> tuple[Row, bytes]:
    """The table of tensors, and the bytes that its offsets count in."""
    (size,) = struct.unpack_from("<Q", content)
    table = json.loads(content[8 : 8 + size])
    table.pop("__metadata__", None)
    return table, content[8 + size :]


class Export(WeftTest):
    def test_an_export_scores_as_its_run_does(self) -> None:
        for config in ("config", "gpt2"):
            with self.subTest(config):
                self.train(f"model.config={config}.json", f"train.out={config}-run")
                self.weft("export", f"{config}-run", config)
                score = self.evaluate(f"model.from={config}")
                self.assertEqual([score["valid_loss"]], self.column("valid_loss", f"{config}-run"))

    def test_dtype_sets_the_tensors_and_the_config(self) -> None:
        self.train()
        for dtype, stored, named in (("bf16", "BF16", "bfloat16"), ("fp16", "F16", "float16")):
            self.weft("export", "out/checkpoints/step-000010", dtype, "--dtype", dtype)
            table, data = read_safetensors((self.folder / dtype / "model.safetensors").read_bytes())
            self.assertEqual({tensor["dtype"] for tensor in table.values()}, {stored})
            self.assertEqual(len(data), 2 * LLAMA_PARAMETERS)
            self.assertEqual(json.loads((self.folder / dtype / "config.json").read_text())["dtype"], named)

    def test_a_template_left_by_another_export_is_pointed_out(self) -> None:
        self.train("train.steps=1")
        self.assertNotIn("warning", self.weft("export", "out", "model").stderr)
        self.write("model/chat_template.jinja", "old")
        self.assertIn("chat_template.jinja is not from this run", self.weft("export", "out", "model").stderr)

    def test_h5py_shows_whole_tensors_in_a_moved_checkpoint(self) -> None:
        if importlib.util.find_spec("h5py") is None:
            self.skipTest("this Python has no h5py")
        import h5py

        self.train(ranks=2)
        self.weft("export", "out", "model")
        table, data = read_safetensors((self.folder / "model/model.safetensors").read_bytes())
        moved = (self.folder / "out/checkpoints/step-000010").rename(self.folder / "moved")
        with h5py.File(moved / "index.h5", "r") as index:
            self.assertEqual(index.attrs["step"], 10)
            self.assertEqual(set(index["model"]), set(table))
            self.assertEqual(
                sum(math.prod(tensor.shape) for tensor in index["model"].values()), LLAMA_PARAMETERS
            )
            for name, tensor in table.items():
                self.assertEqual(
                    index["model"][name][...].tobytes(), data[slice(*tensor["data_offsets"])], name
                )
                for section in ("model", "optimizer/exp_avg", "optimizer/exp_avg_sq"):
                    self.assertEqual(list(index[section][name].shape), tensor["shape"])
                    self.assertTrue(index[section][name][...].any(), f"{section}/{name}")


class Inspect(WeftTest):
    def test_each_kind_of_path_is_described(self) -> None:
        self.train("checkpoint.every=5")
        self.weft("export", "out", "model")
        self.write_tokens("tokens", list(range(40)))
        wanted: dict[str, Row] = {
            "out": {"kind": "run", "checkpoints": [5, 10], "loss": self.column("loss")[-1]},
            "out/checkpoints/step-000005": {"kind": "checkpoint", "step": 5, "total_steps": 10},
            "model": {"kind": "model", "model_type": "llama", "parameters": LLAMA_PARAMETERS},
            "tokens.bin": {"kind": "tokens", "tokens": 40, "documents": 1},
        }
        for path, facts in wanted.items():
            with self.subTest(path):
                found = json.loads(self.weft("inspect", path, "--json").stdout)
                self.assertEqual({key: found[key] for key in facts}, facts)
                self.assertRegex(self.weft("inspect", path).stdout, rf"kind +{facts['kind']}\n")

    def test_check_finds_one_flipped_bit_and_a_lost_shard(self) -> None:
        self.train()
        checkpoint = "out/checkpoints/step-000010"
        self.assertIn("intact", self.weft("inspect", checkpoint, "--check").stdout)
        shard = self.folder / checkpoint / "shard-00000.h5"
        content = bytearray(shard.read_bytes())
        content[len(content) // 2] ^= 1
        shard.write_bytes(content)
        self.assert_one_message(self.weft("inspect", checkpoint, "--check", status=1).stderr, shard.name)
        shard.unlink()
        self.assert_one_message(self.weft("inspect", checkpoint, "--check", status=1).stderr, shard.name)


class Generate(WeftTest):
    def generate(self, model: str, *options: str) -> str:
        return self.weft("generate", model, "--prompt", SENTENCE[:8], "--max-tokens=8", *options).stdout

    def test_greedy_output_is_the_learned_continuation_alone(self) -> None:
        self.train("train.steps=100")
        self.weft("export", "out", "model")
        for model in ("out", "out/checkpoints/step-000100", "model"):
            self.assertEqual(self.generate(model, "--temperature=0"), SENTENCE[8:16])

    def test_the_seed_decides_a_sample(self) -> None:
        self.train("train.steps=1")
        self.assertEqual(self.generate("out", "--seed=1"), self.generate("out", "--seed=1"))
        self.assertNotEqual(self.generate("out", "--seed=1"), self.generate("out", "--seed=2"))

    def test_the_narrowest_top_k_and_top_p_are_greedy(self) -> None:
        self.train("train.steps=1")
        greedy = self.generate("out", "--temperature=0")
        self.assertNotEqual(self.generate("out"), greedy)
        for option in ("--top-k=1", "--top-p=0.001"):
            self.assertEqual(self.generate("out", option), greedy)
        for option, part in (("--top-p=2", "from 0 to 1"), ("--system=x", "add --chat")):
            self.assert_one_message(self.weft("generate", "out", "--prompt=a", option, status=2).stderr, part)


class Override(WeftTest):
    def exported(self, run: str = "out") -> Row:
        self.weft("export", run, f"{run}-model")
        return json.loads((self.folder / f"{run}-model/config.json").read_text())

    def test_a_value_acts_and_is_exported_and_a_resume_may_take_it_back(self) -> None:
        self.train("train.out=first")
        self.weft("export", "first", "base")
        self.train("model.from=base", "train.out=plain")
        for number, source in enumerate(("model.from=base", "model.config=config.json")):
            with self.subTest(source):
                run = f"run-{number}"
                settings = (source, f"train.out={run}")
                self.train(*settings, "model.override.rope_theta=50", "train.stop_after=2")
                self.train(*settings, "model.override.rope_theta=50", "train.stop_after=4")
                self.assertNotEqual(
                    self.column("loss", run), self.column("loss", ("plain", "first")[number])[:4]
                )
                config = self.exported(run)
                self.assertEqual([config["rope_theta"], config["rope_parameters"]["rope_theta"]], [50, 50])
                self.assert_one_message(self.train(*settings, status=2), "model.override", "allow_changes")
                self.train(*settings, "train.allow_changes=true")
                self.assertEqual(self.exported(run)["rope_theta"], 10000)


class HubName(WeftTest):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, HOME=str(self.folder)))
        for variable in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"):
            os.environ.pop(variable, None)
        self.train("train.steps=1", "train.out=first")
        self.weft("export", "first", "base")

    def test_each_variable_outranks_the_one_before(self) -> None:
        generate = ("generate", "acme/tiny", "--prompt=a", "--max-tokens=1", "--tokenizer=acme/tiny")
        for variable, below in (
            ("HOME", ".cache/huggingface/hub"),
            ("XDG_CACHE_HOME", "huggingface/hub"),
            ("HF_HOME", "hub"),
            ("HF_HUB_CACHE", ""),
        ):
            os.environ[variable] = str(self.folder / variable)
            self.assert_one_message(self.weft(*generate, status=2).stderr, "hf download acme/tiny\n")
            shutil.copytree(self.folder / "base", self.folder / "copy")
            self.cache_model("copy", f"{variable}/{below}", "acme/tiny")
            self.weft(*generate)

    def test_a_run_starts_from_the_cache_and_resumes_without_its_weights(self) -> None:
        snapshot = self.cache_model("base", ".cache/huggingface/hub", "acme/tiny")
        settings = ("model.from=acme/tiny", "data.tokenizer=acme/tiny")
        self.train(*settings, "train.stop_after=5")
        (snapshot / "model.safetensors").unlink()
        self.train(*settings)
        errors = self.train(*settings, "train.out=other", status=2)
        self.assert_one_message(errors, "lacks model.safetensors", "hf download acme/tiny")

    def test_a_deleted_model_folder_does_not_turn_into_another_model(self) -> None:
        self.train("model.from=base", "train.out=unbroken")
        self.train("model.from=base", "train.stop_after=5")
        self.train("model.config=gpt2.json", "train.steps=1", "train.out=second")
        self.weft("export", "second", "namesake")
        self.cache_model("namesake", ".cache/huggingface/hub", "base")
        shutil.rmtree(self.folder / "base")
        self.train("model.from=base")
        self.assertEqual(self.column("loss"), self.column("loss", "unbroken"))


class Help(WeftTest):
    def test_every_command_is_listed_and_has_help(self) -> None:
        overview = self.weft("--help").stdout
        for command in ("train", "eval", "export", "inspect", "generate"):
            self.assertIn(f"\n  {command} ", overview)
            self.assertIn(f"usage: weft {command} ", self.weft(command, "--help").stdout)

    def test_the_version_is_printed_once(self) -> None:
        for ranks in (0, 2):
            self.assertRegex(self.weft("--version", ranks=ranks).stdout, r"\Aweft \d+\.\d+\.\d+\n\Z")
