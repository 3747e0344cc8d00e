"""Mixtures, held-out documents and packed conversations, on every layout and across a resume."""

import json
import shutil

from harness import LLAMA, ROUNDING, TEXT, WeftTest

MIXTURE = "data.train=[{path=train.txt, weight=3}, {path=notes.jsonl, weight=1}]"
NOTES = [f"note {number:02} " + "n" * (number % 9) for number in range(40)]
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "router_aux_loss_coef": 0.1}


def conversation(question, answer):
    return {
        "input_ids": list((question + answer).encode()),
        "labels": [-100] * len(question) + list(answer.encode()),
    }


ANSWERS = ["a" * (1 + number % 8) for number in range(23)]
CHATS = [conversation(f"Q{number}?", answer) for number, answer in enumerate(ANSWERS)]


class Data(WeftTest):
    def setUp(self):
        super().setUp()
        self.write_records("notes.jsonl", [{"text": note} for note in NOTES])
        self.write_records("chats.jsonl", [*CHATS, conversation("Q?", "b" * 30), conversation("Q?", "")])

    def write_records(self, name, records):
        self.write(name, "".join(json.dumps(record) + "\n" for record in records))

    def windows(self, steps, run="out"):
        described = [self.weft("inspect", run, "--json", "--step", str(step)).stdout for step in steps]
        return [window for step in described for window in json.loads(step)["windows"]]

    def texts(self, windows, source):
        return [
            "".join(span["text"] for span in window["spans"])
            for window in windows
            if window["source_name"] == source
        ]

    def test_a_mixture_with_conversations_is_the_same_on_every_layout_and_after_a_resume(self):
        self.write("config.json", json.dumps(MIXTRAL))
        settings = (
            "data.train=[{path=notes.jsonl, weight=1}, {path=chats.jsonl, weight=2}]",
            "data.valid_fraction=0.2",
            "train.global_batch=5",
            "optimizer.lr=0.001",
        )
        self.train(*settings, "train.out=alone")
        self.train(*settings, "train.out=resumed", "train.stop_after=3")
        self.train(*settings, "train.out=resumed")
        for key in ("loss", "aux_loss", "valid_loss_by_source"):
            self.assertEqual(self.column(key, "resumed"), self.column(key, "alone"))
        legs = [
            (2, "parallel.ep=2"),
            (2, "parallel.tp=2", "parallel.tp_mode=reduce_scatter"),
            (3, "parallel.sp=3"),
            (2, "parallel.pp=2", "train.micro_batch=2"),
            (2, "parallel.zero=3"),
        ]
        for leg, (ranks, *layout) in enumerate(legs, start=1):
            self.train(*settings, *layout, f"train.stop_after={2 * leg}", ranks=ranks)
        self.assert_same_within_rounding("out", "alone")
        for got, wanted in zip(self.column("aux_loss"), self.column("aux_loss", "alone"), strict=True):
            self.assertAlmostEqual(got, wanted, delta=ROUNDING)
        self.weft("verify", "run.toml", *(f"--{setting}" for setting in settings), "--parallel.sp=2", ranks=2)

    def test_the_start_gives_epochs_and_validation_each_sources_loss(self):
        settings = (MIXTURE, "data.valid=[{path=valid.txt, weight=1}, {path=notes.jsonl, weight=3}]")
        self.assertRegex(self.train(*settings), r"train\.txt.* 75% of the blend; 0\.667 epochs")
        row = self.rows(having="valid_loss")[0]
        apart = {name: self.evaluate(f"data.valid={name}") for name in ("valid.txt", "notes.jsonl")}
        self.assertEqual(
            row["valid_loss_by_source"], {name: one["valid_loss"] for name, one in apart.items()}
        )
        total = sum(one["valid_loss"] * one["valid_tokens"] for one in apart.values())
        self.assertAlmostEqual(row["valid_loss"] * row["valid_tokens"], total)
        self.assertAlmostEqual(
            row["valid_loss_weighted"],
            (apart["valid.txt"]["valid_loss"] + 3 * apart["notes.jsonl"]["valid_loss"]) / 4,
        )
        self.assertEqual(self.evaluate(*settings)["valid_loss_by_source"], row["valid_loss_by_source"])

    def test_a_source_goes_on_from_its_position_when_the_mixture_changes(self):
        self.train("data.shuffle=false", "train.stop_after=2")
        self.assert_one_message(
            self.train("data.shuffle=false", MIXTURE, status=2), "data.train", "weight = 3"
        )
        changing = ("data.shuffle=false", "train.allow_changes=true")
        self.train(*changing, MIXTURE, "train.stop_after=5")
        self.train(*changing, "data.train=[{path=notes.jsonl, weight=1}, {path=train.txt, weight=1}]")
        windows = self.windows(range(1, 11))
        self.assertEqual(
            self.texts(windows, "train.txt"), [TEXT[16 * i : 16 * i + 17] for i in range(8 + 9 + 10)]
        )
        self.assertTrue(self.texts(windows, "notes.jsonl")[0].startswith(NOTES[0]))
        self.assertEqual(len(set(self.texts(windows, "notes.jsonl"))), 3 + 10)

    def test_a_mixture_may_move(self):
        self.train(MIXTURE, "train.out=unmoved")
        self.train(MIXTURE, "train.stop_after=2")
        shutil.move(self.folder / "notes.jsonl", self.folder / "moved.jsonl")
        self.train("data.train=[{path=train.txt, weight=0.75}, {path=moved.jsonl, weight=0.25}]")
        self.assertEqual(self.column("loss"), self.column("loss", "unmoved"))

    def test_held_out_and_short_documents_are_never_trained_on(self):
        kept = [note for note in NOTES if len(note) + 1 >= 12]
        settings = ("data.train=notes.jsonl", "data.valid_fraction=0.25", "data.min_length=12")
        errors = self.train(
            *settings, "data.shuffle=false", "data.seq_len=1", "train.epochs=1", "train.global_batch=500"
        )
        self.assertIn(
            f"data.min_length drops {len(NOTES) - len(kept)} (first: number 1); "
            "data.valid_fraction holds out 6",
            errors,
        )
        stream = "".join(text[:1] for text in self.texts(self.windows([1]), "notes.jsonl"))
        trained = [note for note in NOTES if note in stream]
        self.assertEqual(len(trained), len(kept) - 6)
        self.assertEqual(
            self.column("valid_tokens"), [sum(len(note) + 1 for note in kept if note not in trained) - 1]
        )
        self.assert_one_message(
            self.train("data.valid_fraction=0.01", "train.out=one", status=2), "train.txt", "last 7 tokens"
        )

    def test_each_conversation_is_scored_once_and_as_if_alone(self):
        settings = ("data.train=chats.jsonl", "data.valid=chats.jsonl")
        errors = self.train(*settings)
        self.assertRegex(errors, "23 conversations packed.* 1 too long.* 1 with no loss token")
        self.assertEqual(self.column("valid_tokens"), [len("".join(ANSWERS))])
        for window in self.windows([1, 2]):
            for span in window["spans"]:
                self.assertEqual("a" in span["text"], span["scored"])
        self.write_records("fit.jsonl", CHATS)
        repacked = self.evaluate("data.valid=fit.jsonl", "data.seq_len=100", ranks=2)
        self.assertAlmostEqual(repacked["valid_loss"], self.column("valid_loss")[0], delta=ROUNDING)
        errors = self.train(*settings, "data.seq_len=2", "train.out=short", status=2)
        self.assert_one_message(errors, "24 too long", "data.seq_len = 31")
