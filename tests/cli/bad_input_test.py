"""Bad input exits 2 with one message, and leaves the run folder as it was."""

import json
import os
import shutil

from harness import LLAMA, RUN_FILE, WeftTest, launcher_version

# A setting, and what its message must say.
BAD_SETTINGS = {
    "train.stepz=3": ("train.stepz", "did you mean train.steps"),
    "train.lr=1": ("did you mean optimizer.lr",),
    "train.steps=many": ("train.steps", '"many"', "whole number"),
    "train.global_batch=0": ("train.global_batch", "at least 1"),
    "optimizer.lr=nan": ("optimizer.lr", "a number"),
    "data.shuffle=maybe": ("data.shuffle", "true or false"),
    "schedule.decay=step": ("schedule.decay", "cosine"),
    "parallel.dp=5": ("parallel.dp is 5",),
    "data.seq_len=4096": ("train.txt", "data.seq_len"),
    "data.train=absent.txt": ("absent.txt",),
    "data.valid=absent.txt": ("absent.txt",),
    "data.train=short": ("short.bin", "truncated"),
    "data.tokenizer=absent.json": ("absent.json",),
    "model.config=absent.json": ("absent.json",),
    "model.config=cut.json": ("cut.json",),
    "model.config=bert.json": ("bert.json", '"bert"', "llama"),
    "model.config=null.json": ("null.json", "vocab_size is null"),
    "model.config=dynamic.json": ("dynamic.json", '"dynamic"', "yarn"),
}
BAD_COMMANDS = {
    "": ("no command",),
    "trian run.toml": ("did you mean train",),
    "train": ("RUN.toml is missing",),
    "train absent.toml": ("absent.toml",),
    "train broken.toml": ("broken.toml, line 2",),
    "train misspelt.toml": ("misspelt.toml, line 7", "did you mean data.seq_len"),
    "train run.toml --train.steps=1 --train.epochs=1": ("train.steps", "train.epochs"),
    "train run.toml --train.out=train.txt": ("train.out", "a file"),
    "train run.toml --train.out=new --model.config=gpt2.json --data.seq_len=17": ("17", "n_positions"),
    "train run.toml --train.out=new --model.from=absent": ("absent",),
    "train run.toml --train.out=new --model.from=truncated": ("model.safetensors",),
    "train run.toml --train.out=new --model.from=deeper": ("model.layers.2.",),
    "eval run.toml --train.out=new": ("no checkpoint", "model.from"),
    "export out new --dtype int8": ('"int8"', "bf16"),
    "export absent new": ("absent",),
    "inspect absent": ("absent",),
    "generate out": ("--prompt",),
    "generate out --prompt a --temperature hot": ("--temperature", '"hot"'),
}


class BadInput(WeftTest):
    def setUp(self) -> None:
        super().setUp()
        self.train("train.stop_after=2")
        self.before = self.snapshot()
        self.write("cut.json", json.dumps(LLAMA)[:40])
        self.write("bert.json", json.dumps(LLAMA | {"model_type": "bert"}))
        self.write("null.json", json.dumps(LLAMA | {"vocab_size": None}))
        self.write("dynamic.json", json.dumps(LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 2}}))
        self.write_tokens("short", [1] * 100)
        os.truncate(self.folder / "short.bin", 100)

    def assert_refused(self, errors: str, parts: tuple[str, ...]) -> None:
        self.assert_one_message(errors, *parts)
        self.assertEqual(self.snapshot(), self.before)
        self.assertFalse((self.folder / "new").exists())

    def test_bad_settings_are_refused_at_a_start_and_at_a_resume(self) -> None:
        for setting, parts in BAD_SETTINGS.items():
            for run in ("new", "out"):
                with self.subTest(setting=setting, run=run):
                    self.assert_refused(self.train(setting, f"train.out={run}", status=2), parts)

    def test_bad_commands_are_refused(self) -> None:
        self.write("broken.toml", "[train]\nsteps = = 3\n")
        self.write("misspelt.toml", RUN_FILE.replace("seq_len", "seqlen"))
        self.weft("export", "out", "truncated")
        shutil.copytree(self.folder / "truncated", self.folder / "deeper")
        self.write("deeper/config.json", json.dumps(LLAMA | {"num_hidden_layers": 3}))
        os.truncate(self.folder / "truncated/model.safetensors", 50_000)
        for command, parts in BAD_COMMANDS.items():
            with self.subTest(command):
                result = self.weft(*command.split(), status=2)
                self.assertEqual(result.stdout, "")
                self.assert_refused(result.stderr, parts)

    def test_many_ranks_give_one_message(self) -> None:
        for setting in ("train.stepz=3", "data.train=short", "model.config=dynamic.json"):
            with self.subTest(setting):
                errors = self.train(setting, ranks=3, status=2)
                self.assert_refused(errors, BAD_SETTINGS[setting])
                if "OpenRTE" in launcher_version():  # Open MPI 4; later launchers add lines of their own.
                    self.assertEqual(len(errors.splitlines()), 1, errors)

    def test_a_bad_id_on_one_rank_ends_all_ranks_with_its_place(self) -> None:
        ids = [1] * 1000
        place = 11 * 16 + 5  # In the last window of step 3, which rank 1 reads.
        ids[place] = 300
        self.write_tokens("stray", ids)
        errors = self.train("data.train=stray", "data.shuffle=false", "train.out=new", ranks=2, status=2)
        self.assert_one_message(errors, "stray.bin", f"token {place} ", "id 300", "rank 1")
        self.assertEqual(self.steps("new"), [1, 2])
