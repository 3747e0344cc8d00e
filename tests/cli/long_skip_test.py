"""data.skip with many ranges, in any order."""

import json
import random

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
