"""Weights that are not finite, and runs that never make an update."""

import json
import math
import struct

from harness import WeftTest

NORM = "model.norm.weight"


class BadWeights(WeftTest):
    def setUp(self) -> None:
        super().setUp()
        self.train("train.out=first", "train.steps=1")
        self.weft("export", "first", "base")

    def plant(self, name: str, value: float, count: int = 1) -> None:
        """Sets the last elements of a tensor."""
        path = self.folder / "base/model.safetensors"
        raw = bytearray(path.read_bytes())
        (size,) = struct.unpack_from("<Q", raw)
        end = 8 + size + json.loads(raw[8 : 8 + size])[name]["data_offsets"][1]
        struct.pack_into(f"<{count}f", raw, end - 4 * count, *[value] * count)
        path.write_bytes(raw)

    def test_the_tensor_is_named_before_step_1(self) -> None:
        name = "model.layers.1.mlp.up_proj.weight"
        for value, word, settings in ((math.nan, "NaN", ()), (-math.inf, "infinity", ("parallel.tp=2",))):
            self.plant(name, value)
            errors = self.train("model.from=base", *settings, ranks=2 * len(settings), status=2)
            self.assert_one_message(errors, "base", name, word)
            self.assertFalse((self.folder / "out").exists())

    def test_a_run_whose_every_step_was_skipped_fails_and_goes_on_failing(self) -> None:
        self.plant(NORM, 3e38, 32)
        for ranks in (2, 0):
            errors = self.train("model.from=base", "train.steps=3", ranks=ranks, status=1)
            self.assert_one_message(errors, "every step", "skipped")
            self.assertEqual(self.column("skipped"), [True] * 3)
