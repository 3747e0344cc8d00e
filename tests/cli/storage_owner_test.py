"""Checkpoints behind a link belong to one run folder, whatever it is called by now."""

import os
import subprocess
import tempfile
from pathlib import Path

from harness import WeftTest


class StorageOwner(WeftTest):
    def setUp(self) -> None:
        super().setUp()
        self.shell('mkdir store out far; ln -s "$PWD/store" out/checkpoints')
        self.train("checkpoint.every=2", "train.stop_after=4")

    def shell(self, command: str) -> None:
        subprocess.run(["sh", "-ec", command], cwd=self.folder, check=True)

    def assert_refused(self, run: str) -> None:
        before = self.snapshot("store")
        for words in (("rewind", run, "--to=2"), ("train", f"{run}/run.toml", "--train.stop_after=")):
            self.assert_one_message(self.weft(*words, status=2).stderr, "link to the checkpoints of")
        self.assertEqual(self.snapshot("store"), before)

    def assert_goes_on(self, run: str) -> None:
        self.weft("rewind", run, "--to=2")
        self.weft("train", f"{run}/run.toml", "--train.stop_after=")
        self.assertEqual(self.steps(run), list(range(1, 11)))

    def test_a_copy(self) -> None:
        self.shell("cp -r out copy")
        self.assert_refused("copy")
        self.assert_goes_on("out")

    def test_copies_of_a_renamed_run(self) -> None:
        self.shell("mv out moved; cp -r moved copy; cp -a moved far/copy; cp -a moved out")
        for run in ("copy", "far/copy", "out"):
            self.assert_refused(run)
        self.assert_goes_on("moved")

    def test_an_owner_that_is_out_of_sight_until_it_is_given_up(self) -> None:
        self.shell("mv out far/moved; cp -a far/moved copy")
        self.assert_refused("copy")
        self.shell("rm -r far/moved store/.in-use")
        self.assert_goes_on("copy")

    def test_storage_with_no_owner_as_the_release_left_it(self) -> None:
        self.shell("rm store/.in-use; mv out moved; cp -r moved copy")
        self.assert_refused("copy")
        self.shell("rm -r copy")
        self.assert_goes_on("moved")

    def test_a_copy_with_a_copy_of_the_storage(self) -> None:
        self.shell("cp -r out copy; cp -r store second; ln -sfn ../second copy/checkpoints")
        self.assert_goes_on("copy")
        self.assertEqual(self.saved_steps(), [2, 4])

    def test_a_move_to_another_file_system(self) -> None:
        if not os.access("/dev/shm", os.W_OK) or Path("/dev/shm").stat().st_dev == self.folder.stat().st_dev:
            self.skipTest("there is no second file system")
        other = self.enterContext(tempfile.TemporaryDirectory(dir="/dev/shm"))
        self.shell(f"mv out {other}/moved; cp -r {other}/moved {other}/copy")
        self.assert_refused(f"{other}/copy")
        self.assert_goes_on(f"{other}/moved")
