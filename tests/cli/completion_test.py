"""Shell completion: what the program offers, and what Tab does with it in real shells."""

import os
import pty
import re
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import TIME_LIMIT_SECONDS, WeftTest

SCRIPTS = Path(__file__).resolve().parents[2] / "completion"
# What is typed, and the words that the program then gets.
TYPING = {
    "tra\t": ["train"],
    "train ru\t--train.prec\tb\t": ["train", "run.toml", "--train.precision=bf16"],
    "train --data.train=val\t--train.device cp\t": [
        "train",
        "--data.train=valid.txt",
        "--train.device",
        "cpu",
    ],
    "train --data.tokenizer=by\t--model.ov\tx=1": ["train", "--data.tokenizer=bytes", "--model.override.x=1"],
    "train --train.steps=ru\t": ["train", "--train.steps=ru"],
    "tokenize my\t--tok\tgp\t": ["tokenize", "my text.txt", "--tokenizer", "gpt2.json"],
}


class Offers(WeftTest):
    def offers(self, *words: str) -> list[str]:
        return [line.split("\t")[0] for line in self.weft("--complete", *words).stdout.splitlines()]

    def test_every_command_flag_and_key_in_the_help_is_offered(self) -> None:
        commands = re.findall(r"^  (\w+) ", self.weft("--help").stdout, re.MULTILINE)
        self.assertIn("train", commands)
        self.assertEqual(self.offers(""), commands)
        for command in commands:
            described = re.findall(r"^  -*([\w.-]+)", self.weft(command, "--help").stdout, re.MULTILINE)
            self.assertEqual([word.strip("-=.") for word in self.offers(command, "--")], ["help", *described])

    def test_values_are_the_choices_or_files(self) -> None:
        for words, expected in {
            ("train", "--train.precision="): ["fp32", "bf16", "fp16", "fp8"],
            ("eval", "--data.shuffle", ""): ["true", "false"],
            ("train", "--data.train="): ["synthetic", ":files"],
            ("doctor", "--device", "c"): ["cpu", "cuda"],
            ("export", "--dtype=b"): ["bf16"],
            ("generate", "--chat-template", "q"): ["qwen3", ":files"],
            ("generate", "--prompt", ""): [],
            ("inspect", "--json", ""): [":files"],
            ("export", "--train.device="): [],
            ("nonsense", ""): [],
        }.items():
            self.assertEqual(self.offers(*words), expected, words)


class Shells(WeftTest):
    def setUp(self) -> None:
        super().setUp()
        self.write("my text.txt", "")
        # It completes as the program does, and records any other call.
        self.write(
            "weft",
            '#!/bin/sh\n[ "$1" = --complete ] && exec "$WEFT_PROGRAM" "$@"\nprintf "%s\\n" "$@" >>calls\n',
        )
        (self.folder / "weft").chmod(0o755)
        self.environment = os.environ | {
            "HOME": str(self.folder),
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "TERM": "vt100",
        }

    def check_typing(self, shell: list[str], setup: str) -> None:
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        os.write(keyboard, "\n".join([setup, *(f"weft {keys}" for keys in TYPING), "exit\n"]).encode())
        subprocess.run(
            shell,
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            cwd=self.folder,
            env=self.environment,
            start_new_session=True,
            timeout=TIME_LIMIT_SECONDS,
            check=True,
        )
        calls = (self.folder / "calls").read_text().splitlines()
        self.assertEqual(calls, [word for words in TYPING.values() for word in words])

    def test_bash(self) -> None:
        self.check_typing(["bash", "--norc", "-i"], f"source '{SCRIPTS}/weft.bash'")

    @unittest.skipUnless(shutil.which("zsh"), "zsh is not installed")
    def test_zsh(self) -> None:
        self.check_typing(["zsh", "-f", "-i"], f"fpath+=('{SCRIPTS}'); autoload compinit; compinit -u -D")

    @unittest.skipUnless(shutil.which("fish"), "fish is not installed")
    def test_fish(self) -> None:
        for line, expected in {
            "tra": "train",
            "train ru": "run.toml",
            "train --train.prec": "--train.precision=",
            "train --train.precision=b": "--train.precision=bf16",
            "train --data.train=val": "--data.train=valid.txt",
        }.items():
            command = [
                "fish",
                "--no-config",
                "-c",
                f"source '{SCRIPTS}/weft.fish'; complete -C 'weft {line}'",
            ]
            output = subprocess.check_output(
                command, cwd=self.folder, env=self.environment, text=True, timeout=TIME_LIMIT_SECONDS
            )
            self.assertEqual([offer.split("\t")[0] for offer in output.splitlines()], [expected])
