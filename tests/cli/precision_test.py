"""16-bit and FP8 training, and the loss scaler."""

import json

from harness import LLAMA, WeftTest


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


class Fp8(WeftTest):
    FP8 = "train.precision=fp8"

    def test_it_follows_the_bf16_run_without_equalling_it(self):
        self.train("train.precision=bf16", "train.out=bf16")
        errors = self.train(self.FP8, ranks=2)
        self.assertEqual(errors.count("emulates"), 1)
        self.assertNotIn("stay in bf16", errors)
        pairs = zip(self.column("loss"), self.column("loss", "bf16"), strict=True)
        self.assertTrue(1e-3 < max(abs(got - wanted) for got, wanted in pairs) < 0.1)

    def test_a_resume_repeats_the_bits(self):
        self.write("config.json", json.dumps(LLAMA | {"model_type": "mixtral", "num_local_experts": 4}))
        self.train(self.FP8, "train.out=whole")
        self.train(self.FP8, "train.stop_after=4")
        self.train(self.FP8)
        for key in ("loss", "grad_norm", "valid_loss"):
            self.assertEqual(self.column(key), self.column(key, "whole"))

    def test_sizes_that_it_cannot_take_stay_in_bf16_with_a_note(self):
        self.write("config.json", json.dumps(LLAMA | {"hidden_size": 24}))
        self.train("train.precision=bf16", "train.out=bf16")
        self.assertIn("model.layers.0.self_attn.q_proj.weight, of 24 x 24", self.train(self.FP8))
        self.assertEqual(self.column("loss"), self.column("loss", "bf16"))

    def test_the_note_names_a_size_that_only_the_tensor_ranks_spoil(self):
        errors = self.train(self.FP8, "parallel.tp=2", ranks=2)
        self.assertEqual(errors.count("k_proj.weight, of 16 x 32 in 2 shards"), 1)

    def test_its_weights_are_exported_in_bf16(self):
        self.train(self.FP8)
        self.weft("export", "out", "model")
        self.assertEqual(json.loads((self.folder / "model/config.json").read_text())["dtype"], "bfloat16")
        self.assert_one_message(
            self.weft("export", "out", "m", "--dtype=fp8", status=2).stderr, "use fp32, bf16"
        )

    def test_the_planner_refuses_a_card_without_it_and_expects_a_gain_on_hopper(self):
        sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}
        self.write("config.json", json.dumps(LLAMA | sizes))
        words = ("plan", "run.toml", "--ranks=1", "--json", "--data.train=synthetic", "--data.seq_len=2048")
        refused = self.weft(*words, "--gpu=a100", f"--{self.FP8}", status=2)
        self.assert_one_message(refused.stderr, "a100 is sm_80", "use bf16")
        bf16, fp8 = (
            json.loads(self.weft(*words, "--gpu=h100", f"--train.precision={name}").stdout)[0]["tokens_per_s"]
            for name in ("bf16", "fp8")
        )
        self.assertTrue(1.1 < fp8 / bf16 < 1.85, fp8 / bf16)
