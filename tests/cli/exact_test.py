"""train.exact and weft verify --replay, as users meet them. The sweep holds the bits on random layouts."""

import json
import os
import shutil
from unittest import mock

from harness import LLAMA, RUN_FILE, WeftTest

EXACT_RUN = RUN_FILE.replace("[train]", "[train]\nexact = true")


class ExactTest(WeftTest):
    def setUp(self):
        super().setUp()
        self.write("run.toml", EXACT_RUN)

    def bits(self, run="out"):
        self.weft("export", run, f"{run}-model", "--dtype=fp32")
        keys = ("loss", "grad_norm", "gradient_checksum", "valid_loss")
        weights = (self.folder / f"{run}-model/model.safetensors").read_bytes()
        return [self.column(key, run) for key in keys], hash(weights)


class Exact(ExactTest):
    def test_threads_and_ranks_change_no_bit_of_a_model_that_keeps_them_busy(self):
        self.write("config.json", json.dumps(LLAMA | {"hidden_size": 192, "intermediate_size": 500}))
        for precision in ("fp32", "bf16"):
            with self.subTest(precision):
                run = (
                    f"train.precision={precision}",
                    "data.seq_len=90",
                    "train.micro_batch=3",
                    "train.steps=3",
                )
                self.train(*run, f"train.out={precision}-a")
                self.train(*run, f"train.out={precision}-b", "train.threads=3", "train.stop_after=1")
                self.train(*run, f"train.out={precision}-b", "train.threads=2", "parallel.zero=3", ranks=3)
                self.assertEqual(self.bits(f"{precision}-a"), self.bits(f"{precision}-b"))

    def test_the_planner_keeps_what_is_part_of_the_run(self):
        self.train("train.out=one")
        self.train("parallel.auto=true", "train.stop_after=5", ranks=4)
        self.train("parallel.auto=true", ranks=2)
        self.assertEqual(self.bits(), self.bits("one"))

    def test_a_resume_that_would_change_the_rounding_is_refused_unless_allowed(self):
        self.train("train.stop_after=2")
        for setting in ("train.micro_batch=2", "parallel.tp=2", "parallel.sp=2", "train.precision=bf16"):
            with self.subTest(setting):
                self.assert_one_message(self.train(setting, ranks=2, status=2), setting.partition("=")[0])
        self.assert_one_message(
            self.train("parallel.tp=2", ranks=2, status=2), "was 1 and is now 2", "rounding"
        )
        self.assert_one_message(self.train("train.exact=false", status=2), "train.exact")
        self.train("parallel.tp=2", "train.allow_changes=true", ranks=2)
        self.assertEqual(self.steps(), list(range(1, 11)))

    def test_tiny_and_huge_gradients_keep_their_accuracy(self):
        for scaling in (1e15, 1e-12):
            with self.subTest(scaling):
                self.write(
                    "config.json", json.dumps(LLAMA | {"model_type": "granite", "logits_scaling": scaling})
                )
                run = ("train.steps=1", "monitor.detail_every=1")
                self.train(*run, f"train.out=exact-{scaling}")
                self.train(*run, f"train.out=plain-{scaling}", "train.exact=false", "train.micro_batch=1")
                exact, plain = (self.rows(f"{kind}-{scaling}")[0] for kind in ("exact", "plain"))
                self.assertNotIn("skipped", exact)
                self.assertAlmostEqual(exact["grad_norm"] / plain["grad_norm"], 1, delta=1e-6)
                for layer, norm in plain["layer_grad_norms"].items():
                    self.assertAlmostEqual(exact["layer_grad_norms"][layer] / norm, 1, delta=1e-6)

    def test_an_overflow_is_tried_again_or_skipped_as_without_the_key(self):
        fp16 = ("train.precision=fp16", "loss_scale.init=16777216", "train.steps=2", "train.micro_batch=1")
        self.train(*fp16, ranks=2)
        self.train(*fp16, "train.out=plain", "train.exact=false")
        self.assertEqual(self.column("overflows"), self.column("overflows", "plain"))
        self.assertGreater(self.column("overflows")[0], 0)
        errors = self.train(*fp16, "train.out=stuck", "loss_scale.min=16777216", ranks=2, status=1)
        self.assert_one_message(errors, "every step")
        self.assertEqual(self.column("skipped", "stuck"), [True, True])


class Replay(ExactTest):
    def replay(self, *words, ranks=0, status=0):
        return self.weft("verify", "--replay", "out", *words, ranks=ranks, status=status)

    def test_one_rank_finds_a_bit_that_flipped_in_one_of_four(self):
        run = ("checkpoint.every=2", "checkpoint.keep=5")
        self.train(*run, ranks=4)
        before = self.snapshot()
        self.assertEqual(self.replay().stdout, "steps 3 to 10 have the bits that the run recorded\n")
        self.assertIn("steps 1 to 3 have", self.replay("--from=0", "--steps=3", ranks=3).stdout)
        self.assertEqual(self.snapshot(), before)

        # In each step a rank sends three quarters of two buckets with 8,256 sums: the embedding and the head.
        shutil.rmtree(self.folder / "out")
        flip = {"FLIP_RANK": "2", "FLIP_BYTES": str(8256 // 4 * 8), "FLIP_AT": str(6 * 6 + 2)}
        with mock.patch.dict(os.environ, flip | {"LD_PRELOAD": os.environ["WEFT_BIT_FLIP"]}):
            self.train(*run, ranks=4)
        self.assert_one_message(self.replay(status=1).stderr, "step 7 is the first that differs")
        self.assertIn("steps 9 to 10 have", self.replay("--from=8").stdout)

    def test_a_checkpoint_that_the_steps_do_not_lead_to_is_found(self):
        self.train("train.out=other")
        self.weft("export", "other", "model", "--dtype=fp32")
        shutil.rmtree(self.folder / "other")
        run = ("model.config=", "model.from=model", "checkpoint.every=5")
        self.train(*run)
        weights = self.folder / "model/model.safetensors"
        raw = weights.read_bytes()
        weights.write_bytes(raw[:-3] + bytes([raw[-3] ^ 1]) + raw[-2:])
        self.train(*run, "train.out=other")
        shutil.rmtree(self.folder / "out/checkpoints/step-000010")
        (self.folder / "other/checkpoints/step-000010").rename(self.folder / "out/checkpoints/step-000010")
        self.assert_one_message(self.replay(status=1).stderr, "step 10 is the first", "other bits in /model/")

    def test_it_starts_after_the_last_change_and_follows_a_pipeline_onto_one_rank(self):
        self.train("train.stop_after=4", "parallel.pp=2", "parallel.stage_layers=[1,1]", ranks=2)
        self.train("optimizer.lr=0.02", "train.allow_changes=true", "parallel.pp=2", ranks=2)
        self.assertIn("steps 5 to 10 have", self.replay().stdout)
        self.assert_one_message(self.replay("--from=0", status=2).stderr, "only from step 4")

    def test_dpo_with_lora_and_dropout_replays_with_no_checkpoint_to_start_from(self):
        pairs = [{"prompt": f"{i} is", "chosen": " odd" * (i % 2), "rejected": " no"} for i in range(9)]
        self.write("pairs.jsonl", "".join(json.dumps(pair) + "\n" for pair in pairs))
        dpo = (
            "train.objective=dpo",
            "data.train=pairs.jsonl",
            "data.valid=",
            "lora.rank=2",
            "lora.dropout=0.1",
        )
        self.train(*dpo, ranks=3)
        self.assertIn("steps 1 to 10 have", self.replay().stdout)

    def test_what_cannot_have_the_same_bits_is_refused(self):
        self.train("train.exact=false")
        self.assert_one_message(self.replay(status=2).stderr, "train.exact")
        shutil.rmtree(self.folder / "out")
        self.train("parallel.tp=2", ranks=2)
        self.assert_one_message(self.replay(status=2).stderr, "tp=2", "a multiple of 2 ranks")
        errors = self.replay("--train.micro_batch=2", ranks=2, status=2).stderr
        self.assert_one_message(errors, "train.micro_batch was 1 and is now 2")
        self.write("train.txt", "other text. " * 99)
        self.assert_one_message(self.replay(ranks=2, status=2).stderr, "data.train")
