"""weft verify, as a user runs it."""

import json

from harness import LLAMA, WeftTest

MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4}


def errors_by_name(report: str) -> dict[str, float]:
    rows = report.split("\n\n")[1].splitlines()[1:]
    return {row.split(maxsplit=3)[3]: float(row.split()[0]) for row in rows}


class Verify(WeftTest):
    def verify(self, *flags: str, ranks: int = 0) -> str:
        result = self.weft("verify", "run.toml", *(f"--{flag}" for flag in flags), ranks=ranks)
        self.assertTrue(result.stdout.endswith("the layout agrees with one rank\n"), result.stdout)
        self.assertNotIn("warning", result.stderr)
        self.assertFalse((self.folder / "out").exists())
        return result.stdout

    def test_the_report_has_the_loss_and_every_gradient(self) -> None:
        errors = errors_by_name(
            self.verify("parallel.tp=2", "parallel.zero=3", "monitor.trace=true", ranks=4)
        )
        self.assertEqual(list(errors)[:3], ["loss", "grad_norm", "model.embed_tokens.weight"])
        self.assertEqual(len(errors), 2 + 3 + 2 * 9)
        self.assertTrue(0 < errors["lm_head.weight"] < 1e-5, errors)

    def test_dropout_and_documents_agree_in_bf16_on_a_pipeline_of_rings(self) -> None:
        settings = ("model.config=gpt2.json", "data.attention=document", "train.precision=bf16")
        self.assertIn("sp=2 pp=2", self.verify(*settings, "parallel.sp=2", "parallel.pp=2", ranks=4))

    def test_experts_report_their_routing(self) -> None:
        self.write("config.json", json.dumps(MIXTRAL))
        report = self.verify("parallel.ep=2", "steps=2", ranks=2)
        self.assertIn("aux_loss", errors_by_name(report))
        self.assertIn(f"of {2 * 2 * 4 * 16} routing choices flipped", report)

    def test_a_large_batch_is_capped(self) -> None:
        report = self.verify("train.global_batch=100000", "train.micro_batch=3", ranks=2)
        self.assertIn("train.global_batch is cut from 100000 to 12", report)

    def test_a_model_too_large_for_one_rank_is_cut(self) -> None:
        self.write("config.json", json.dumps(LLAMA | {"num_hidden_layers": 8}))
        self.train("train.out=first", "train.steps=1")
        self.write(
            "run.toml",
            (self.folder / "run.toml").read_text().replace('config = "config.json"', 'from = "first"'),
        )
        layout = ("parallel.pp=2", "parallel.stage_layers=[5, 3]", "data.seq_len=512")
        self.assertNotIn("is cut", self.verify(*layout, ranks=2))
        report = self.verify(*layout, "memory-gib=0.0016", ranks=2)
        self.assertIn("the model is cut from 8 layers to 2", report)
        self.assertIn("parallel.stage_layers is dropped", report)
        self.assertIn("data.seq_len is cut from 512 to", report)
        self.assertEqual(len(errors_by_name(report)), 2 + 3 + 2 * 9)

    def test_a_step_that_is_not_finite_exits_1(self) -> None:
        self.write("config.json", json.dumps(LLAMA | {"initializer_range": 1e6}))
        result = self.weft("verify", "run.toml", "--train.precision=fp16", ranks=2, status=1)
        self.assert_one_message(result.stderr, "step 1 cannot be compared")
        self.assertIn("loss  DISAGREES", result.stdout)

    def test_what_cannot_be_verified_is_refused(self) -> None:
        cases = [
            ("--steps=0", "give at least 1"),
            ("--memory-gib=0.0001", "raise --memory-gib"),
            ("--parallel.tp=3", "parallel.tp is 3"),
        ]
        for flag, cure in cases:
            with self.subTest(flag):
                self.assert_one_message(self.weft("verify", "run.toml", flag, status=2).stderr, cure)
