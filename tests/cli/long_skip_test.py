"""data.skip with many ranges, in any order."""

import json
import os
import random
import resource
from unittest import mock

from harness import RUN_FILE, WeftTest


class LongSkip(WeftTest):
    def test_ranges_may_be_many_unordered_and_overlapping(self) -> None:
        draw = random.Random(0)
        ranges = [(first, first + draw.randrange(3)) for first in draw.sample(range(1, 900_000), 60_000)]
        ranges += [(2, 3), (4, 4), (3, 6), (9, 9)]
        text = ",".join(f"{first}-{last}" for first, last in ranges)
        self.write("run.toml", RUN_FILE.replace("[train]", f'skip = "{text}"\n[train]'))
        self.train("train.steps=500000", "train.stop_after=4")
        self.weft("train", "out/run.toml", "--train.stop_after=8")

        skipped = {batch for first, last in ranges for batch in range(first, last + 1)}
        kept = [batch for batch in range(1, 900_000) if batch not in skipped]
        for step in (2, 7, 500_000):
            shown = json.loads(self.weft("inspect", "out", f"--step={step}", "--json").stdout)
            self.assertEqual(shown["batch"], kept[step - 1])

    def page_faults(self, steps: int, ranges: int) -> int:
        text = ",".join(str(1000 + 2 * number) for number in range(ranges))
        self.write("run.toml", RUN_FILE.replace("[train]", f'skip = "{text}"\n[train]'))
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        self.train(f"train.steps={steps}", f"train.out=out-{steps}-{ranges}")
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt - before

    def test_a_step_does_not_copy_the_ranges(self) -> None:
        # glibc then maps each large block anew, so that a copy of 60,000 ranges costs 234 faults of 4 KiB.
        self.enterContext(mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="500000"))
        few, many = (self.page_faults(210, ranges) - self.page_faults(10, ranges) for ranges in (1, 60_000))
        self.assertLess((many - few) / 200, 50)
