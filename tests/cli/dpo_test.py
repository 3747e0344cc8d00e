"""DPO: its data, its stored reference, and its validation."""

import json
import math
import shutil

from harness import LLAMA, WeftTest

DPO = ("train.objective=dpo", "data.train=pairs.jsonl", "data.valid=held.jsonl", "optimizer.lr=0.003")


def turn(role, content):
    return {"role": role, "content": content}


class Dpo(WeftTest):
    def setUp(self):
        super().setUp()
        pairs = [{"prompt": f"{i}?", "chosen": " yes" + "!" * (i % 3), "rejected": " no"} for i in range(30)]
        self.write_pairs("pairs.jsonl", pairs[:24])
        self.write_pairs("held.jsonl", pairs[24:])

    def write_pairs(self, name, pairs):
        self.write(name, "".join(json.dumps(pair) + "\n" for pair in pairs))

    def shown(self, *settings):
        """The first pair of step 1, with its loss tokens in brackets."""
        words = [f"--{setting}" for setting in (*DPO, "data.shuffle=false", "train.out=new", *settings)]
        spans = json.loads(self.weft("inspect", "run.toml", "--json", *words).stdout)["windows"][0]["spans"]
        return "".join(f"[{span['text']}]" if span["scored"] else span["text"] for span in spans)

    def test_it_starts_at_ln_2_and_learns_the_preference(self):
        self.train(*DPO, "train.eval_at_start=true")
        self.assertAlmostEqual(self.column("loss")[0], math.log(2), delta=1e-6)
        first, last = self.rows(having="valid_loss")
        self.assertAlmostEqual(first["valid_loss"], math.log(2), delta=1e-6)
        self.assertEqual(last["valid_reward_accuracy"], 1)
        self.assertGreater(last["valid_reward_margin"], 0.1)
        for run in ("out", "out/checkpoints/step-000010"):
            self.assertAlmostEqual(
                json.loads(self.weft("eval", run).stdout)["valid_loss"], last["valid_loss"], delta=1e-6
            )

    def test_a_resume_has_the_reference_without_the_first_model(self):
        self.train("train.out=first")
        self.train(*DPO, "model.from=first", "train.out=whole")
        self.train(*DPO, "model.from=first", "train.stop_after=4")
        shutil.rmtree(self.folder / "first")
        self.write_pairs("other.jsonl", [{"prompt": "a", "chosen": "b", "rejected": "c"}])
        errors = self.train(*DPO, "model.from=first", "data.valid=other.jsonl", status=2)
        self.assert_one_message(errors, "has none for 1 of these")
        self.assertNotIn("scoring the reference", self.train(*DPO, "model.from=first"))
        for key in ("loss", "reward_margin", "valid_loss"):
            self.assertEqual(self.column(key), self.column(key, "whole"))

    def test_every_form_of_a_conversation_scores_only_the_last_answers(self):
        self.write(
            "turns.jinja",
            "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
            "{% if add_generation_prompt %}a:{% endif %}",
        )
        prompt = [turn("user", "q"), turn("assistant", "r"), turn("user", "s")]
        good, bad = turn("assistant", "yes"), turn("assistant", "yet no")
        texts = set()
        for pair in (
            {"prompt": prompt, "chosen": [good], "rejected": [bad]},
            {"prompt": prompt, "chosen": "yes", "rejected": "yet no"},
            {"prompt": prompt, "chosen": good, "rejected": bad},
            {"prompt": "s", "chosen": [*prompt, good], "rejected": [*prompt, bad]},
            {"chosen": [*prompt, good], "rejected": [*prompt, bad]},
        ):
            self.write_pairs("pairs.jsonl", [pair])
            texts.add(self.shown("data.chat_template=turns.jinja", "data.seq_len=32"))
        (text,) = texts
        self.assertRegex(text, r"^u:q;a:r;u:s;a:\[yes;?\];?u:q;a:r;u:s;a:\[yet no;?\];?$")

    def test_columns_long_pairs_and_bad_records(self):
        self.write(
            "pairs.jsonl",
            '{"q": "a", "good": "'
            + "b" * 40
            + '", "bad": ""}\n{"q": 1}\n{"q": "c", "good": "d", "bad": "e", "id": 3}\n',
        )
        columns = "data.columns=prompt=q,chosen=good,rejected=bad"
        self.assert_one_message(self.train(*DPO, columns, status=2), "pairs.jsonl, line 2", "chosen")
        errors = self.train(*DPO, columns, "data.bad_records=skip")
        for remark in (
            "1 pair",
            "too long for data.seq_len = 16, and left out",
            "skipped as bad",
            '"id" is not used',
        ):
            self.assertIn(remark, errors)
        self.assertIn(
            f"a[{'b' * 16}]a[", self.shown(columns, "data.bad_records=skip", "data.too_long=truncate")
        )
        self.assert_one_message(
            self.train(*DPO, "data.train=train.txt", "train.out=x", status=2), "no file of records"
        )

    def test_a_prompt_under_another_name_is_not_passed_over(self):
        self.write_pairs("pairs.jsonl", [{"system": "", "question": "a", "chosen": "b", "rejected": "c"}])
        self.assert_one_message(self.train(*DPO, status=2), 'data.columns.prompt = "question"')
        self.assertTrue(self.shown("data.columns.prompt=question").startswith("a[b"))

    def test_verify_takes_it_with_experts(self):
        self.write("config.json", json.dumps(LLAMA | {"model_type": "mixtral", "num_local_experts": 4}))
        self.weft("verify", "run.toml", *(f"--{setting}" for setting in DPO), "--parallel.sp=2", ranks=2)
