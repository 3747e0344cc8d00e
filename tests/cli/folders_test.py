"""Which files of a folder or glob are read, that all others are counted, and packed files."""

import bz2
import gzip
import lzma

from data_harness import DataTest, chat, lines_of, turns
from harness import TEXT


def record(text):
    return [{"text": text}]


class Folders(DataTest):
    def test_every_text_file_of_a_source_tree_is_read(self):
        self.put("src/CMakeLists.txt", "cmake")
        self.put("src/Makefile", "make")
        self.put("src/README.md", "readme")
        self.put("src/logo.png", b"\x89PNG\0")
        self.put("src/package.json", '{"name": "x"}')
        self.put("src/tests/test_a.py", "test")
        self.put("src/train.py.xz", lzma.compress(b"train"))
        self.put("src/.git/config", "hidden")
        (self.folder / "src/more").symlink_to("away")
        self.assertEqual(self.texts("src"), ["cmake", "make", "readme", "test", "train"])
        for name in ("logo.png", "package.json", ".git", "more"):
            self.assertRegex(self.said, rf"1 file: passed over.*\(src/{name}\)")
        self.assertEqual(self.texts("src/README.md"), ["readme"])
        self.assert_refused(["src/logo.png"], "logo.png is not text")
        self.assert_refused([self.put("part-0", record("a"))], "JSON lines", ".jsonl")

    def test_in_a_folder_of_records_other_files_are_counted(self):
        lines = lines_of(record("b")).encode()
        self.put("set/a.jsonl", record("a"))
        self.put("set/b.jsonl.bz2", bz2.compress(lines[:4]) + bz2.compress(lines[4:]))
        self.put("set/c.jsonl.xz", lzma.compress(lines[:4]) + lzma.compress(lines[4:]))
        self.put("set/d.txt", "d")
        for name in ("README.md", "README.txt", "load.py"):
            self.put(f"set/{name}", "about")
        self.put("set/dataset_info.json", '{"features": {}}')
        self.assertEqual(self.texts("set"), ["a", "b", "b", "d"])
        self.assertRegex(self.said, r"3 files: passed over.*first at set/README.md")
        self.assertRegex(self.said, r"1 file: passed over.*dataset_info.json")

        self.put("chats/a.jsonl", [{"messages": turns("a", "b")}])
        self.put("chats/notes.txt", "about")
        self.assertEqual(self.chats("chats"), [chat("a", "b")])
        self.assertIn("chats/notes.txt", self.said)

    def test_side_files_never_stand_in_for_data_that_cannot_be_read(self):
        unreadable = {
            "a.json": ('[{"content": "a"}]', "--columns"),
            "b.json": ('[{"text": "a",}]', "not valid JSON"),
            "c.xlsx": (b"PK\3\4\0", "is not text"),
            "part-0.c000": (record("a"), "not named .jsonl"),
        }
        for name, (content, reason) in unreadable.items():
            for side in ("README.md", "prepare.py", "_SUCCESS"):
                self.put(f"in-{name}/{side}", "about" * 100)
            self.put(f"in-{name}/{name}", content)
            self.assert_refused([f"in-{name}"], f"in-{name}/{name}", reason)
        self.put("set/a.json", '[{"text": "a"}]')
        self.put("set/b.json", bytes(9))
        self.assert_refused(["set"], "b.json")

    def test_notes_copies_and_tables_beside_the_data_are_counted(self):
        for name in ("a.txt", "notice_1850.txt", "README.md", "a.txt~", "a.txt.bak", "z.md"):
            self.put(f"books/{name}", name)
        self.put("books/a.txt.xz", lzma.compress(b"a.txt"))
        self.put("books/results.csv", "prompt,response\na,b\n")
        self.assertEqual(self.texts("books"), ["a.txt", "notice_1850.txt", "z.md"])
        self.assertRegex(self.said, r"read as text.*books/z.md")
        self.put("books/b.jsonl", record("b"))
        self.assertEqual(self.texts("books"), ["a.txt", "b", "notice_1850.txt"])
        self.assertIn("books/results.csv", self.said)

    def test_splits_are_known_by_their_usual_names_and_titles_are_none(self):
        cases = [
            (["wiki.train.raw"], ["wiki.test.raw", "wiki.valid.raw"]),
            (["train/a.md"], ["test/a.md"]),
            (["trainset.jsonl"], ["testData.jsonl", "test/train-00000.jsonl"]),
            (["train/dev.to.jsonl", "train/unit-test-gen.jsonl"], []),
            (["the-test-of-time.txt", "the-training-of-dogs.txt", "val-kilmer.txt"], []),
        ]
        for number, (read, held_out) in enumerate(cases):
            for name in read + held_out:
                self.put(f"{number}/{name}", record(name) if name.endswith("jsonl") else name)
            self.assertEqual(self.texts(str(number)), read)

    def test_damage_in_any_packing_is_refused(self):
        lines = lines_of(record(TEXT) * 3).encode()
        for suffix, pack in (("gz", gzip.compress), ("xz", lzma.compress), ("bz2", bz2.compress)):
            good = pack(lines)
            flipped = good[:-6] + bytes([good[-6] ^ 1]) + good[-5:]
            for damaged in (good[:-9], flipped, good + b"X" + good[1:]):
                with self.subTest(suffix):
                    self.assert_refused([self.put(f"a.jsonl.{suffix}", damaged)], "cannot be unpacked")

    def test_a_bad_text_file_can_be_skipped_whatever_its_size(self):
        names = [
            self.put("a.txt", b"a\xff"),
            self.put("b.txt", "a"),
            self.put("c.txt", b"a" * 3_000_000 + b"\xff"),
        ]
        self.put("tok/tokenizer.json", '{"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}}')
        self.tokenize(*names, "--bad-records", "skip", "--tokenizer", "tok", "--eos", "b")
        self.assertEqual(self.ids(), [0, 1])
        self.assertIn("2 records: skipped as bad (first at a.txt", self.said)

    def test_the_output_never_replaces_an_input(self):
        for name in ("t.info", "t.bin"):
            self.assert_refused([self.put(name, "text")], "would replace the input")
            self.assertEqual((self.folder / name).read_text(), "text")

    def test_globs(self):
        for name in ("a/1.jsonl", "a/2.jsonl", "a/deep/3.jsonl", "b/1.jsonl", "[x]/4.jsonl"):
            self.put(name, record(name))
        self.assertEqual(self.texts("*/1.jsonl"), ["a/1.jsonl", "b/1.jsonl"])
        self.assertEqual(self.texts("a/[2-9].json?"), ["a/2.jsonl"])
        self.assertEqual(self.texts("a/**/*.jsonl"), ["a/1.jsonl", "a/2.jsonl", "a/deep/3.jsonl"])
        self.assertEqual(self.texts("[x]/*.jsonl"), ["[x]/4.jsonl"])
        self.assert_refused(["a/*.csv"], "matches no data")
        self.assertIn("and 1 more", self.train("data.train=*/1.jsonl", "train.steps=1"))

    def test_the_test_split_is_not_trained_on(self):
        for split in ("train", "test"):
            self.put(f"set/{split}.jsonl", record(split * 20))
        self.assertEqual(self.texts("set"), ["train" * 20])
        self.assertEqual(self.texts("set/*.jsonl"), ["test" * 20, "train" * 20])
        self.assertIn("read, though named like a test", self.said)
        errors = self.train("data.train=set", "data.valid=set", "train.steps=1")
        self.assertRegex(errors, r"data .*train.jsonl: 101 tokens.*\n.*1 file: passed over.*test.jsonl")
        self.assertRegex(errors, r"valid .*test.jsonl: 81 tokens")

    def test_a_run_inside_its_data_does_not_read_itself(self):
        for out in ("inside/runs/a", "same"):
            folder = out.split("/")[0]
            self.put(f"{folder}/a.md", TEXT)
            settings = (f"data.train={folder}", f"train.out={out}")
            self.train(*settings, "train.stop_after=1")
            self.put(f"{folder}/slurm-12.out", "step 1")
            self.assertIn(
                f"a.md: {len(TEXT) + 1} tokens in 1 document", self.train(*settings, "train.stop_after=2")
            )

    def test_token_files_say_what_lies_beside_them_and_what_they_lack(self):
        self.chats(self.put("a.jsonl", [{"messages": turns("a" * 9, "b" * 9)}]))
        for suffix in ("bin", "idx", "loss"):
            self.put(f"copy/t.{suffix}", (self.folder / f"t.{suffix}").read_bytes())
        self.put("copy/notes.md", "about")
        errors = self.train("data.train=copy", "train.steps=1")
        self.assertRegex(errors, r"1 file: passed over.*notes.md")
        self.assertIn("t.bin has a .loss file but no .info", errors)
