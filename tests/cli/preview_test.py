"""What a run says of its data before it starts, and what `weft inspect RUN.toml` shows of it."""

import json
import shutil
from pathlib import Path

from data_harness import DataTest, lines_of, turns
from harness import TEXT

CHATS = ("data.train=chats.jsonl", "data.chat_template=template.jinja", "data.seq_len=23")


class Preview(DataTest):
    def inspect(self, path, step, *settings):
        words = [f"--{setting}" for setting in settings]
        done = self.weft("inspect", path, "--step", str(step), "--json", *words)
        self.said = done.stderr
        return json.loads(done.stdout)

    def scored(self, step, *settings):
        windows = self.inspect("run.toml", step, "data.shuffle=false", *settings)["windows"]
        return [span["text"] for window in windows for span in window["spans"] if span["scored"]]

    def test_a_run_file_shows_the_step_that_the_run_then_takes(self):
        settings = ("data.skip=2-3", "data.train=[train.txt, valid.txt]")
        planned = self.inspect("run.toml", 4, *settings)
        self.assertIn("train.txt: 721 tokens", self.said)
        self.assertFalse((self.folder / "out").exists())
        self.train(*settings, "train.stop_after=2")
        self.assertEqual(self.inspect("run.toml", 4, *settings), planned)
        self.train(*settings)
        self.assertEqual(self.inspect("out", 4), planned)
        self.assertEqual(self.inspect("run.toml", 4, *settings), planned)
        self.assert_one_message(self.weft("inspect", "run.toml", "--step", "11", status=2).stderr, "1 to 10")

    def test_the_weights_need_not_be_there(self):
        self.put("base/config.json", (self.folder / "config.json").read_text())
        self.assertEqual(self.scored(1, "model.from=base")[0], TEXT[1:17])

    def test_long_conversations_are_dropped_or_truncated(self):
        answers = ("ab", "0123456789", "cd")
        self.put(
            "chats.jsonl",
            [{"messages": turns("?", answer)} for answer in answers] + [{"messages": turns("?" * 30, "no")}],
        )
        self.assertEqual(
            self.scored(1, *CHATS, "train.global_batch=2"), ["ab<|endoftext|>", "cd<|endoftext|>"]
        )
        self.assertIn("2 too long and left out (first: number 2;", self.said)
        cut = self.scored(1, *CHATS, "train.global_batch=3", "data.too_long=truncate")
        self.assertEqual(cut[1], "0123456")
        self.assertRegex(
            self.said, r"2 too long and truncated.* 1 with no loss token left out \(first: number 4\)"
        )

    def test_remarks_come_from_the_cache_too_and_name_todays_path(self):
        self.put("a.jsonl", lines_of([{"text": TEXT}, {"text": "b", "url": "c"}]) + "oops\n")
        self.assert_one_message(self.train("data.train=a.jsonl", status=2), "line 3", "data.bad_records")
        self.train("data.train=a.jsonl", "data.bad_records=skip", "train.stop_after=1")
        shutil.move(self.folder / "a.jsonl", self.folder / "b.jsonl")
        errors = self.train("data.train=b.jsonl", "data.bad_records=skip", "train.stop_after=2", ranks=2)
        self.assertRegex(errors, r'1 record: the key "url" is not used \(.*b.jsonl, line 2\)')
        self.assertRegex(errors, r"1 record: skipped as bad \(.*b.jsonl, line 3")

    def test_the_end_of_a_single_text_is_held_out(self):
        self.put("book.txt", "a" * 90 + "b" * 29)
        settings = ("data.train=book.txt", "data.valid_fraction=0.25")
        self.assertEqual(set("".join(self.scored(1, *settings, "train.global_batch=6"))), {"a"})
        self.train(*settings, "train.steps=1")
        self.put("end.txt", "b" * 29)
        self.assertEqual(self.column("valid_loss"), [self.evaluate("data.valid=end.txt")["valid_loss"]])


class FirstRules(DataTest):
    """Release e96c9fd made this folder, by `WEFT_CACHE_DIR=cache weft train run.toml --train.stop_after=2`.

    It learnt the record that is marked as bad, and the test split.
    """

    def setUp(self):
        super().setUp()
        shutil.copytree(
            Path(__file__).parents[1] / "released/e96c9fd/cached", self.folder, dirs_exist_ok=True
        )

    def test_its_run_goes_on_with_its_ids_and_a_new_run_does_not(self):
        for stop in (3, 4):
            self.assertIn("an earlier release cached", self.train(f"train.stop_after={stop}", ranks=stop - 2))
        wanted = json.loads((self.folder / "losses.json").read_text())
        for got, loss in zip(self.column("loss"), wanted, strict=True):
            self.assertAlmostEqual(got, loss, delta=2e-5)
        errors = self.train("train.out=new")
        self.assertIn('"label" is false', errors)
        self.assertNotIn("an earlier release", errors)

    def test_without_its_cache_one_flag_goes_on(self):
        shutil.rmtree(self.folder / "cache")
        self.assert_one_message(self.train(status=2), "earlier release", "train.allow_changes=true")
        self.assertIn("earlier losses do not compare", self.train("train.allow_changes=true"))
        self.assertEqual(self.steps(), [1, 2, 3, 4])
