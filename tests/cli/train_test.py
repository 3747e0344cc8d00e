"""weft train and weft eval: learning, metrics, run length, validation and bad steps."""

import json
import math

from harness import LLAMA, ROUNDING, RUN_FILE, WeftTest


class Training(WeftTest):
    def test_text_is_learned_on_one_and_two_ranks(self) -> None:
        for ranks in (1, 2):
            with self.subTest(ranks=ranks):
                self.train("train.steps=60", f"train.out=on{ranks}", ranks=ranks)
                losses = self.column("loss", f"on{ranks}")
                self.assertAlmostEqual(losses[0], math.log(257), delta=0.1)
                self.assertLess(losses[-1], 0.5)

    def test_ranks_without_a_window_leave_the_result_alone(self) -> None:
        self.train("train.global_batch=2", "train.out=alone")
        self.train("train.global_batch=2", ranks=3)
        self.assert_same_within_rounding("out", "alone")

    def test_each_step_has_a_row_of_metrics(self) -> None:
        result = self.weft("train", "run.toml", "--schedule.decay=constant")
        self.assertEqual(result.stdout, "")
        self.assertIn("step 10/10", result.stderr)
        self.assertNotIn("\r", result.stderr)
        self.assertNotIn("\033", result.stderr)
        self.assertEqual(self.steps(), list(range(1, 11)))
        for row in self.rows():
            measured = {
                "loss",
                "grad_norm",
                "tokens_per_s",
                "peak_memory_mib",
                "tokens",
                "epoch",
                "time",
                "mfu",
            }
            self.assertEqual(set(row), measured | {"step", "lr", "scored_tokens"})
            self.assertEqual((row["lr"], row["scored_tokens"]), (0.01, 4 * 16))
            self.assertGreater(min(row[key] for key in measured), 0)

    def test_epochs_and_tokens_round_up_to_a_step(self) -> None:
        for length, steps in {"epochs=1": 12, "epochs=0.8": 9, "tokens=128": 2, "tokens=129": 3}.items():
            with self.subTest(length):
                self.train(f"train.{length}", f"train.out={length}")
                self.assertEqual(self.steps(length), list(range(1, steps + 1)))

    def test_the_resolved_run_file_repeats_the_run(self) -> None:
        self.train("train.seed=7", "train.epochs=0.5")
        self.weft("train", "out/run.toml", "--train.out=again")
        self.assertEqual(self.column("loss", "again"), self.column("loss"))

    def test_a_token_file_trains_as_its_text_does(self) -> None:
        self.write_tokens("tokens", [*(self.folder / "train.txt").read_bytes(), 256])
        self.train()
        self.train("data.train=tokens", "train.out=mapped")
        self.assertEqual(self.column("loss", "mapped"), self.column("loss"))

    def test_input_folders_are_only_read(self) -> None:
        self.train("train.out=first")
        self.weft("export", "first", "inputs")
        self.write("inputs/run.toml", RUN_FILE.replace('config = "config.json"', 'from = "."'))
        for name in ("train.txt", "valid.txt"):
            (self.folder / name).rename(self.folder / "inputs" / name)
        for path in self.snapshot("inputs"):
            path.chmod(0o555)
        before = self.snapshot("inputs")  # Permissions alone would not stop root.
        self.weft("train", "inputs/run.toml", "--train.out=out", ranks=2)
        self.assertEqual(self.saved_steps(), [10])
        self.assertEqual(self.snapshot("inputs"), before)


class Validation(WeftTest):
    def test_validation_has_its_own_rows_and_leaves_training_alone(self) -> None:
        self.train("model.config=gpt2.json", "train.eval_every=4")
        self.train("model.config=gpt2.json", "train.out=plain")
        self.assertEqual(self.steps(having="valid_loss"), [4, 8, 10])
        self.assertEqual(self.column("valid_tokens"), [5 * 16] * 3)
        self.assertEqual(self.column("loss"), self.column("loss", "plain"))
        self.assertEqual(self.column("valid_loss")[-1:], self.column("valid_loss", "plain"))

    def test_eval_repeats_the_last_validation(self) -> None:
        self.train()
        loss = self.column("valid_loss")[-1]
        for ranks in (0, 2):
            score = self.evaluate(ranks=ranks)
            self.assertAlmostEqual(score["valid_loss"], loss, delta=ROUNDING if ranks else 0)
            self.assertAlmostEqual(score["perplexity"], math.exp(score["valid_loss"]))
            self.assertEqual(score["valid_tokens"], 5 * 16)
        self.assertEqual(self.evaluate("train.eval_windows=2")["valid_tokens"], 2 * 16)


class BadSteps(WeftTest):
    def test_too_many_in_a_row_fail_the_run(self) -> None:
        self.write("config.json", json.dumps(LLAMA | {"initializer_range": 3e38}))  # Infinite weights.
        for ranks in (0, 2):
            with self.subTest(ranks=ranks):
                run = f"on{ranks}"
                errors = self.train("train.max_bad_steps=2", f"train.out={run}", ranks=ranks, status=1)
                self.assert_one_message(errors, "3 steps in a row", "train.max_bad_steps is 2")
                self.assertEqual(self.column("skipped", run), [True] * 3)
                self.assertEqual(self.column("loss", run), [None] * 3)
                self.assertEqual(self.saved_steps(run), [])
