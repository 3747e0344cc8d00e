"""Types the first run's commands into one shell, straight from the page."""

import os
import re
import shlex
import subprocess
import unittest
from pathlib import Path

from harness import WeftTest, launcher_version

ROOT = Path(__file__).resolve().parents[2]
MARK = "--- the next command ---"


def transcript(page):
    """Each command, and the lines that the page shows below it."""
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            yield command, [line for line in shown if line != "..."]


def words(line):
    """Without what differs between machines."""
    return re.sub(r"\(.*\)|\d[\w.,+-]*", "#", line).split()


@unittest.skipUnless(re.search("Open MPI|OpenRTE", launcher_version()), "the page has Open MPI's options")
@unittest.skipUnless(Path("/usr/share/common-licenses").is_dir(), "the page trains on Debian's licences")
class FirstRun(WeftTest):
    def test_each_command_succeeds_and_prints_what_the_page_shows(self):
        entries = list(transcript(ROOT / "docs/guide/first-run.md"))
        programs = (os.environ["WEFT_PROGRAM"], shlex.split(os.environ["WEFT_MPIEXEC"])[0])
        path = ":".join([*map(os.path.dirname, programs), os.environ["PATH"]])
        # A failure within "a && b" does not end a shell with -e.
        script = "".join(f"{{ {command}\n}} || exit\necho {MARK}\n" for command, _ in entries)
        shell = subprocess.run(
            ["bash", "-c", script],
            cwd=ROOT,
            env=os.environ
            | {"PATH": path, "HOME": str(self.folder), "WEFT_CACHE_DIR": str(self.folder / "cache")}
            | {"CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        self.assertEqual(shell.returncode, 0, shell.stdout)
        outputs = shell.stdout.replace(str(self.folder), "/home/me").split(MARK)[:-1]
        for (command, shown), output in zip(entries, outputs, strict=True):
            printed = map(words, output.splitlines())  # Used up as it is searched, so the order counts.
            for line in shown:
                self.assertIn(words(line), printed, f"$ {command}\n{output}")

        losses = [float(loss) for loss in re.findall(r"step 20/20  loss (\S+)", shell.stdout)]
        self.assertEqual(len(losses), 7)
        self.assertLess(max(losses) - min(losses), 1.5e-4)  # The last digit that is printed.
