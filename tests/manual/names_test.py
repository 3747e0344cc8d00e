"""The keys, commands and flags that the manual and the help texts name are the program's."""

import re
import shlex
from pathlib import Path

from harness import WeftTest

ROOT = Path(__file__).resolve().parents[2]
PATTERNS = ("README.md", "*/README.md", "docs/*/*.md", "examples/*/*.toml")
FILES = [file for pattern in PATTERNS for file in ROOT.glob(pattern)]
# They look like keys, but are files or tensors.
NOT_KEYS = re.compile(r"model\.(layers|embed_tokens|norm|safetensors)|train\.sbatch|\w+\.toml")
DELIBERATE_MISTAKE = "--learning_rate"
# In the table of other trainers, these stand for no single key.
WITHOUT_ONE_KEY = {"fsdp_config", "sample_packing"}


class Names(WeftTest):
    def setUp(self):
        super().setUp()
        commands = re.findall(r"^  (\w+) ", self.weft("--help").stdout, re.MULTILINE)
        self.help = {command: self.weft(command, "--help").stdout for command in commands}

    def test_each_help_ends_in_examples_that_its_command_parses(self):
        for command, text in self.help.items():
            examples = re.findall(rf"^  \$ .*?weft {command}\b([^>\n]*)", text, re.MULTILINE)
            self.assertRegex(text, r"\nExamples?:\n(  \$ .*\n)+\Z")
            self.assertTrue(examples, command)
            for example in examples:
                self.weft(command, *shlex.split(example), "--help")

    def test_every_key_exists(self):
        keys = set(re.findall(r"^  (\w+\.\w+) ", self.help["train"], re.MULTILINE))
        sections = "|".join({key.partition(".")[0] for key in keys})
        named = set()
        for file in FILES:
            for key in re.findall(rf"(?:`|--)((?:{sections})\.\w+)", file.read_text()):
                self.assertTrue(key in keys or NOT_KEYS.fullmatch(key), f"{file}: {key}")
                named.add(key)
        self.assertLessEqual(keys, named)

    def test_every_flag_belongs_to_its_command(self):
        count = 0
        for file in FILES:
            for command, rest in re.findall(r"\bweft (\w+) ([^`#\n]*)", file.read_text()):
                for flag in re.findall(r"(?<!\S)--[\w-]+(?![\w.-])", rest) if command in self.help else []:
                    count += 1
                    known = f"\n  {flag} " in self.help[command] or flag in {"--help", DELIBERATE_MISTAKE}
                    self.assertTrue(known, f"{file}: weft {command} {flag}")
        self.assertGreater(count, 50)

    def test_other_trainers_names_are_answered_with_a_key_of_their_row(self):
        page = (ROOT / "docs/guide/coming-from.md").read_text()
        rows = re.findall(r"^\| (`.*?)\|(.*)\|$", page, re.MULTILINE)
        self.assertGreater(len(rows), 30)
        for ours, theirs in rows:
            keys = re.findall(r"`(\w+\.\w+)", ours)
            for name in re.findall(r"`-*([a-z0-9]+[-_][a-z0-9_-]+)[` ]", theirs):
                if name in WITHOUT_ONE_KEY:
                    continue
                with self.subTest(name):
                    errors = self.weft("train", "run.toml", f"--{name}=1", status=2).stderr
                    self.assertRegex(errors.partition(";")[2], "|".join(map(re.escape, keys)), name)
