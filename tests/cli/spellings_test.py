"""Columns in braces, backslashes in train.out, and paths with a slip in them."""

import tomllib

from harness import RUN_FILE, WeftTest


class Spellings(WeftTest):
    def test_columns_in_braces(self) -> None:
        self.write("a.jsonl", '{"b c": "one two three four five six"}\n' * 9)
        self.weft("tokenize", "a.jsonl", "--tokenizer=bytes", "--out=plain", "--columns", "text=b c")
        for number, text in enumerate(
            ("{text=b c}", "{ text = 'b c', }", '{"text": "b c"}', '{"text"= b c }')
        ):
            self.weft("tokenize", "a.jsonl", "--tokenizer=bytes", f"--out=t{number}", "--columns", text)
            self.assertEqual(
                *((self.folder / f"{name}.bin").read_bytes() for name in (f"t{number}", "plain"))
            )
        self.train("train.steps=1", 'data.columns={instruction=a, output = "b, c"}')
        settings = tomllib.loads((self.folder / "out/run.toml").read_text())
        self.assertEqual(settings["data"]["columns"], {"instruction": "a", "output": "b, c"})
        for text in ("{text=a", "{text}", "{text='a}", "{text=a, text=b}"):
            self.assert_one_message(self.train(f"data.columns={text}", status=2), "data.columns")

    def test_a_backslash_in_train_out(self) -> None:
        for typed, folder in ((r'"a\qb"', "a/qb"), (r"'c\qd'", r"c\qd"), (r'"e\\qf"', r"e\qf")):
            self.write("run.toml", RUN_FILE.replace('"out"', typed))
            self.train("train.steps=1")
            self.assertEqual(self.steps(folder), [1])

    def test_a_path_with_a_slip(self) -> None:
        self.train("train.steps=1", "train.out=runs/small")
        for flags in ((), ("--check",), ("--step=1",)):
            errors = self.weft("inspect", "runs/smal", *flags, status=2).stderr
            self.assert_one_message(errors, "did you mean runs/small?")
        self.assert_one_message(
            self.weft("inspect", "runs/typo", status=2).stderr, "not exist; give a run folder"
        )
        errors = self.train("model.from=outputs/typo", status=2)
        self.assertLess(errors.index("no such folder"), errors.index("Hugging Face"))
