"""16-bit training and the loss scaler."""

import json

from harness import WeftTest


class Precision(WeftTest):
    def test_16_bit_runs_follow_the_fp32_run_without_equalling_it(self):
        self.train("train.out=exact")
        # A few roundings of 2^-8 or 2^-11 in a loss of up to 5.6, grown by ten updates.
        for precision, limit in (("bf16", 0.05), ("fp16", 0.01)):
            self.train(f"train.out={precision}", f"train.precision={precision}", ranks=2)
            pairs = zip(self.column("loss", precision), self.column("loss", "exact"), strict=True)
            errors = [abs(got - wanted) for got, wanted in pairs]
            self.assertTrue(1e-5 < max(errors) < limit, errors)
        self.assertEqual(self.column("loss_scale", "bf16"), [])

    def test_an_overflow_repeats_the_batch_at_a_lower_scale(self):
        self.train("train.precision=fp16", "loss_scale.init=1e12", ranks=2)
        self.train("train.precision=fp16", "loss_scale.init=1024", "train.out=calm", ranks=2)
        self.assertEqual(self.steps(), list(range(1, 11)))
        self.assertEqual(self.column("skipped"), [])
        self.assertLess(self.column("loss_scale")[0], 1e8)
        self.assertEqual(self.column("loss")[0], self.column("loss", "calm")[0])

    def test_the_scaler_survives_a_resume(self):
        settings = ("train.precision=fp16", "loss_scale.init=4", "loss_scale.interval=3")
        self.train(*settings, "train.out=whole")
        self.train(*settings, "train.stop_after=4")
        self.train(*settings)
        self.assertEqual(self.column("loss_scale"), [4, 4, 4, 8, 8, 8, 16, 16, 16, 32])
        self.assertEqual(self.column("loss"), self.column("loss", "whole"))

    def test_overflow_at_the_lowest_scale_ends_the_run(self):
        errors = self.train("train.precision=fp16", "loss_scale.min=1e12", status=1)
        self.assert_one_message(errors, "4 steps in a row")
        self.assertEqual(self.column("skipped"), [True] * 4)

    def test_an_export_has_the_precision_of_its_run(self):
        self.train("train.precision=bf16")
        self.weft("export", "out", "model")
        self.assertEqual(json.loads((self.folder / "model/config.json").read_text())["dtype"], "bfloat16")

    def test_a_loss_scale_in_fp32_is_refused(self):
        self.assert_one_message(self.train("loss_scale.init=8", status=2), "never scaled")
