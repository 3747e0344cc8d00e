"""What each release stored still opens, and the commands that it took still give its answers.

The folders in tests/released come from scripts/record_release.py. They are never written again: a failure
here is a broken promise.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import ROUNDING, WeftTest

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "scripts"))

from record_release import ANY, Command, copy_for, facts, listed  # noqa: E402

# Another order of sums can flip the last bit of an fp16 activation. Without FMA, losses moved by 1.5e-5.
FP16_ROUNDING = 5e-4


class Released(WeftTest):
    def setUp(self) -> None:
        folders = sorted(path for path in (ROOT / "tests/released").iterdir() if path.is_dir())
        self.releases = {folder: json.loads((folder / "expected.json").read_text()) for folder in folders}
        self.assertTrue(self.releases)
        self.folder = self.scratch()

    def scratch(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory(prefix="weft-cli-"))).resolve()

    def assert_keeps(self, got: Any, wanted: Any, delta: float, where: str) -> None:
        """A later weft may add fields, but not drop or change any."""
        if isinstance(wanted, dict):
            for key, value in wanted.items():
                self.assertIn(key, got, where)
                self.assert_keeps(got[key], value, delta, f"{where}/{key}")
        elif isinstance(wanted, list):
            self.assertEqual(len(got), len(wanted), where)
            for index, value in enumerate(wanted):
                self.assert_keeps(got[index], value, delta, f"{where}/{index}")
        elif isinstance(wanted, float):
            # Small numbers, such as the learning rate or eps, must not hide in the tolerance.
            self.assertAlmostEqual(got, wanted, delta=delta * min(1, 100 * abs(wanted)), msg=where)
        elif wanted != ANY:
            self.assertEqual(got, wanted, where)

    def test_every_command_flag_key_and_choice_is_still_offered(self) -> None:
        for stored, expected in self.releases.items():
            for command, names in expected["help"].items():
                with self.subTest(release=stored.name, command=command):
                    offered = listed(self.weft(command, "--help").stdout)
                    self.assertEqual([name for name in names.split() if name not in offered], [])

    def test_stored_files_give_the_answers_of_their_release(self) -> None:
        for stored, expected in self.releases.items():
            for case, answers in expected["cases"].items():
                with self.subTest(release=stored.name, case=case):
                    self.folder = self.scratch()
                    copy_for(case, stored, self.folder)
                    delta = FP16_ROUNDING if case.startswith("fp16") else ROUNDING
                    for answer in answers:
                        command = Command(**answer["command"])
                        done = self.weft(*command.line.split(), ranks=command.ranks, status=command.status)
                        got = facts(command, done.stdout, self.folder)
                        self.assert_keeps(got, answer["facts"], delta, f"weft {command.line}: ")
                    # A run that started over would reach the same losses, but not the same timings.
                    for metrics in stored.glob("runs/*/metrics.jsonl"):
                        now = (self.folder / metrics.relative_to(stored)).read_text()
                        self.assertTrue(now.startswith(metrics.read_text()), f"rows of {metrics} changed")

    def test_a_run_folder_may_hold_checkpoints_of_both_formats(self) -> None:
        copy_for("resume", ROOT / "tests/released/e96c9fd", self.folder)
        resume = ("train", "inputs/experts.toml")
        self.weft(*resume)
        losses = self.column("loss", "runs/experts")
        self.assertEqual(self.saved_steps("runs/experts"), [3, 6])
        for step in (3, 6):
            self.weft("inspect", f"runs/experts/checkpoints/step-{step:06}", "--check")
        (self.folder / "runs/experts/checkpoints/step-000006/shard-00000.h5").unlink()
        self.assertIn("going back to step 3", self.weft(*resume).stderr)
        self.assertEqual(self.column("loss", "runs/experts"), losses)
