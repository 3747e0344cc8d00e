"""Text in flags and run files stays as typed, but for paths from Windows. An empty value clears a key."""

import json
import tomllib

from harness import RUN_FILE, TEXT, Row, WeftTest

ODD_NAMES = ("a\tb", "a\nb", "a\\b", "a\\tb", 'a"b\x7f')


class TypedText(WeftTest):
    def settings(self, *words: str, file: str = "run.toml") -> Row:
        return tomllib.loads(self.weft("train", file, "--print-settings", *words).stdout)

    def read(self, text: str, *words: str) -> Row:
        self.write("other.toml", text)
        return self.settings(*words, file="other.toml")

    def test_a_run_goes_to_the_folder_that_was_named_and_resumes_there(self) -> None:
        (self.folder / "a").mkdir()
        for name in ODD_NAMES:
            with self.subTest(name=name):
                self.train(f"train.out={name}", "train.stop_after=1")
                saved = tomllib.loads((self.folder / name / "run.toml").read_text())
                self.assertEqual(saved["train"]["out"], str(self.folder / name))
                self.weft("train", f"{name}/run.toml", "--train.stop_after=2")
                self.assertEqual(self.steps(name), [1, 2])
        self.assertEqual(list((self.folder / "a").iterdir()), [])

    def test_a_run_file_names_such_a_folder_too(self) -> None:
        for name in ODD_NAMES:
            out = self.read(f"train.out = {json.dumps(name)}")["train"]["out"]
            self.assertEqual(out, str(self.folder / name))

    def test_other_text_is_never_mended(self) -> None:
        for name in ODD_NAMES:
            by_flag = self.settings(f"--data.columns.text={name}", f"--model.override.name={name}")
            value = json.dumps(name)
            by_file = self.read(f"data.columns.text = {value}\nmodel.override.name = {value}")
            for settings in (by_flag, by_file):
                self.assertEqual(settings["data"]["columns"], {"text": name})
                self.assertEqual(settings["model"]["override"], {"name": name})

    def test_a_bad_escape_outside_a_path_is_refused(self) -> None:
        for key in ("model.override.name", "data.columns.text", "monitor.webhook", "train.recompute"):
            self.write("other.toml", f'\n{key} = "x\\qy"')
            errors = self.weft("train", "other.toml", "--print-settings", status=2).stderr
            self.assert_one_message(errors, "line 2", "backslash", "single quotes")

    def test_a_path_that_is_there_as_typed_wins(self) -> None:
        (self.folder / "a").mkdir()
        for name in ("a/tb", "a/b", *ODD_NAMES, "[a]"):
            self.write(name, TEXT)
        for name in (*ODD_NAMES, "[a]"):
            for settings in (
                self.settings(f"--data.train={name}"),
                self.read(f"data.train = {json.dumps(name)}"),
            ):
                self.assertEqual(settings["data"]["train"], str(self.folder / name))

    def test_paths_from_windows_are_still_read(self) -> None:
        (self.folder / "sets").mkdir()
        self.write("sets/train.txt", TEXT)
        self.write_tokens("sets/new", [1, 2])
        for typed, meant in {
            '"sets\\train.txt"': "sets/train.txt",
            "'sets\\train.txt'": "sets/train.txt",
            '".\\sets\\train.txt"': "sets/train.txt",
            '"sets\\new"': "sets/new",
            '"sets\\*.txt"': "sets/*.txt",
            '"sets\\"': "sets",
        }.items():
            self.assertEqual(self.read(f"data.train = {typed}")["data"]["train"], str(self.folder / meant))
        self.assertEqual(
            self.settings("--data.train=sets\\new")["data"]["train"], str(self.folder / "sets/new")
        )
        for typed in ("runs\\first", "new\\day1", "sets\\test"):
            out = self.read(f'train.out = "{typed}"')["train"]["out"]
            self.assertEqual(out, str(self.folder / typed.replace("\\", "/")))

    def test_a_glob_is_passed_on(self) -> None:
        for pattern in ("sets/*.jsonl", "*/part-?.txt", "[ab]*.txt", "[a-c]/x.txt"):
            self.assertEqual(
                self.settings(f"--data.train={pattern}")["data"]["train"], str(self.folder / pattern)
            )

    def test_every_spelling_of_the_columns_gives_the_same_table(self) -> None:
        for settings in (
            self.read('data.columns = {prompt = "q 1", completion = "2"}'),
            self.read('[data.columns]\nprompt = "q 1"\ncompletion = "x"', "--data.columns.completion=2"),
            self.settings("--data.columns", "prompt=q 1,completion=2,text=t", "--data.columns.text="),
            self.settings('--data.columns={"prompt": "q 1", "completion": "2"}'),
        ):
            self.assertEqual(settings["data"]["columns"], {"prompt": "q 1", "completion": "2"})

    def test_an_empty_value_gives_every_key_its_default(self) -> None:
        defaults = self.read("")
        self.write("full.toml", RUN_FILE + "[parallel]\nstage_layers = [1, 1]\n[model.override]\nx = 1\n")
        changed = (
            "--data.skip=3-4",
            "--data.shuffle=false",
            "--schedule.decay_steps=0",
            "--schedule.decay=wsd",
        )
        keys = [
            f"{section}.{key}"
            for section, table in self.settings(*changed, file="full.toml").items()
            for key in table
        ]
        self.assertEqual(self.read("".join(f'{key} = ""\n' for key in keys)), defaults)
        cleared = self.settings(*changed, *(f"--{key}=" for key in keys), file="full.toml")
        defaults["train"]["out"] = str(self.folder / "runs/full")
        self.assertEqual(cleared, defaults)
        self.assertNotIn("override", self.settings("--model.override.x=", file="full.toml")["model"])

    def test_a_run_goes_on_to_its_end_once_stop_after_is_cleared(self) -> None:
        self.train("train.stop_after=3")
        self.weft("train", "out/run.toml", "--train.stop_after=")
        self.assertEqual(self.steps(), list(range(1, 11)))
