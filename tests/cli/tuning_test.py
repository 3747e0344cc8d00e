"""Frozen weights, LoRA and NF4, and what else a fine-tuner expects."""

import json
import math
import shutil
import struct
from array import array

from harness import LLAMA, WeftTest

PREFIX = "base_model.model."
LORA = ("model.from=base", "lora.rank=4")


class TuningTest(WeftTest):
    def make_base(self, *settings):
        self.train("train.out=first", *settings)
        self.weft("export", "first", "base")

    def tensors(self, path):
        """The bytes of each."""
        raw = (self.folder / path).read_bytes()
        start = 8 + struct.unpack_from("<Q", raw)[0]
        entries = json.loads(raw[8:start])
        entries.pop("__metadata__", None)
        return {name: raw[start:][slice(*entry["data_offsets"])] for name, entry in entries.items()}

    def exported(self, run, *flags):
        self.weft("export", run, f"{run}-exported", "--dtype=fp32", "--force", *flags)
        return self.tensors(f"{run}-exported/{'adapter_' if flags else ''}model.safetensors")

    def refusal(self, *settings):
        errors = self.train(*settings, status=2)
        self.assert_one_message(errors)
        return errors


class Frozen(TuningTest):
    FREEZE = ("model.from=base", "train.freeze=model.layers.0.*,*embed*", "train.precision=bf16")

    def test_they_keep_the_bits_of_their_source_through_a_resume_without_it(self):
        self.make_base()
        base = self.tensors("base/model.safetensors")
        self.train(*self.FREEZE, "train.stop_after=4", ranks=3)
        shutil.rmtree(self.folder / "base")
        self.train(*self.FREEZE, "parallel.tp=2", ranks=2)
        for name, values in self.exported("out").items():
            self.assertEqual(values == base[name], ".0." in name or "embed" in name, name)

    def test_checkpoints_share_one_file_of_them_and_a_copy_is_whole(self):
        self.make_base()
        for last in (4, 10):
            self.train(*self.FREEZE, "checkpoint.every=2", f"train.stop_after={last}")
        checkpoints = sorted((self.folder / "out/checkpoints").iterdir())
        self.assertEqual(
            [each.name for each in checkpoints], [f"step-{step:06}" for step in (2, 4, 6, 8, 10)]
        )
        inodes = [{(each / f"shard-0000{i}.h5").stat().st_ino for each in checkpoints} for i in (0, 1)]
        self.assertEqual(list(map(len, inodes)), [1, 5])
        shutil.copytree(checkpoints[-1], self.folder / "copy")
        shutil.rmtree(self.folder / "out")
        self.weft("inspect", "copy", "--check")

    def test_a_resume_may_freeze_more_but_not_less(self):
        self.train("train.freeze=*embed*", "train.stop_after=4")
        before = self.exported("out")
        self.assertIn("holds no /optimizer/exp_avg/model.embed", self.refusal("train.allow_changes=true"))
        self.train("train.freeze=*embed*,lm_head.*", "train.allow_changes=true")
        same = {name for name, values in self.exported("out").items() if values == before[name]}
        self.assertEqual(same, {"model.embed_tokens.weight", "lm_head.weight"})

    def test_settings_that_would_do_nothing_are_refused(self):
        for settings, cause in {
            "train.freeze=layers.0.*": "such as:\n  model.embed_tokens.weight",
            'optimizer.groups=[{match="*.bias"}]': "matches no tensor",
            'optimizer.groups=[{match="*",lr=2}]': "unknown key lr",
            "train.freeze=*": "nothing to train",
            'lora.rank=4 optimizer.groups=[{match="*embed*"}]': "that is trained",
            "model.quantize=nf4": "none is frozen",
            "lora.alpha=8": "only with lora.rank",
            "lora.rank=4 lora.from=x": "without lora.from",
            "lora.rank=4 lora.targets=query": "names no module",
            "lora.rank=4 lora.targets=lm_head": "weft adapts only",
            "lora.rank=4 lora.modules_to_save=head": "names no module",
            "lora.rank=4 model.config=gpt2.json lora.modules_to_save=wte": "both or neither",
            "optimizer.momentum=0.9": "muon",
            "dpo.beta=0.2": "train.objective",
            "schedule.warmup_steps=1 schedule.warmup_ratio=0.1": "keep one",
            "data.valid= checkpoint.keep_best=true": "data.valid is missing",
        }.items():
            with self.subTest(settings):
                self.assertIn(cause, self.refusal(*settings.split()))
        self.assertFalse((self.folder / "out").exists())


class Lora(TuningTest):
    def test_the_run_its_merged_export_and_its_adapter_are_one_model(self):
        for config in ("config.json", "gpt2.json"):
            for folder in ("first", "base", "out", "out-exported", "merged"):
                shutil.rmtree(self.folder / folder, ignore_errors=True)
            self.make_base(f"model.config={config}")
            self.train(
                *LORA,
                "lora.rslora=true",
                "lora.modules_to_save=wte,lm_head" if "gpt2" in config else "lora.targets=q_proj,down_proj",
            )
            want = self.column("valid_loss")[-1]
            self.assertLess(want, self.column("valid_loss", "first")[-1] - 0.02)
            self.exported("out", "--adapter")
            self.weft("export", "out", "merged")
            texts = set()
            for model in ("out", "merged", "out-exported"):
                self.assertAlmostEqual(self.evaluate(f"model.from={model}")["valid_loss"], want, delta=1e-5)
                texts.add(
                    self.weft("generate", model, "--prompt=the q", "--temperature=0", "--max-tokens=9").stdout
                )
            self.assertEqual(len(texts), 1)
            for run in ("out", "out/checkpoints/step-000010"):
                self.assertAlmostEqual(
                    json.loads(self.weft("eval", run).stdout)["valid_loss"], want, delta=1e-5
                )
            start = self.evaluate("model.from=base", "lora.from=out-exported")
            self.assertAlmostEqual(start["valid_loss"], want, delta=1e-5)

    def test_a_resume_repeats_the_bits_with_dropout_nf4_and_fp8(self):
        self.make_base()
        settings = (
            *LORA,
            "lora.dropout=0.2",
            "model.quantize=nf4",
            "train.precision=fp8",
            "optimizer.kind=muon",
        )
        self.train(*settings, "train.out=whole")
        self.train(*settings, "train.stop_after=4")
        self.assertIn("can never change", self.refusal(*settings, "lora.rank=8", "train.allow_changes=true"))
        self.train(*settings)
        self.assertEqual(self.exported("out"), self.exported("whole"))
        self.train(*settings, "lora.dropout=0", "train.out=plain")
        self.assertNotEqual(self.column("loss")[1], self.column("loss", "plain")[1])
        facts = json.loads(self.weft("inspect", "out", "--json").stdout)
        self.assertEqual((facts["lora_rank"], facts["quantize"], facts["optimizer"]), (4, "nf4", "muon"))
        self.assertEqual(facts["trained"], 2 * 4 * (2 * 64 + 2 * 48 + 3 * 80))

    def test_nf4_leaves_16_values_in_a_block_and_the_export_is_what_was_trained(self):
        self.make_base()
        self.train(*LORA, "lora.targets=v_proj", "model.quantize=nf4")
        name = "model.layers.0.mlp.down_proj.weight"
        before, after = (
            array("f", each[name]) for each in (self.tensors("base/model.safetensors"), self.exported("out"))
        )
        for first in range(0, len(before), 64):
            block = slice(first, first + 64)
            self.assertLessEqual(len(set(after[block])), 16)
            self.assertEqual(max(map(abs, after[block])), max(map(abs, before[block])))
        self.assertAlmostEqual(
            self.evaluate("model.from=out-exported")["valid_loss"], self.column("valid_loss")[-1], delta=1e-5
        )

    def test_settings_of_peft_that_weft_lacks_are_refused_by_name(self):
        self.make_base()
        self.train(*LORA, "train.out=tuned")
        self.assertIn(
            f"{PREFIX}model.layers.1.mlp.up_proj.lora_B.weight", self.exported("tuned", "--adapter")
        )
        config = json.loads((self.folder / "tuned-exported/adapter_config.json").read_text())
        for change, cause in (
            ({"use_dora": True}, "use_dora"),
            ({"bias": "all"}, "bias"),
            ({"rank_pattern": {"q_proj": 2}}, "rank_pattern"),
            ({"init_lora_weights": "pissa"}, "init_lora_weights"),
            ({"target_modules": ".*proj"}, "regular expression"),
            ({"target_modules": ["q_proj"]}, "no place"),
            ({"r": 5}, "this model needs 5 x 32"),
        ):
            self.write("tuned-exported/adapter_config.json", json.dumps(config | change))
            self.assertIn(cause, self.refusal("model.from=base", "lora.from=tuned-exported"))
        self.assertIn("no LoRA run", self.weft("export", "first", "new", "--adapter", status=2).stderr)
        self.assertIn(
            "folders of their own",
            self.weft("export", "tuned", "base", "--adapter", "--force", status=2).stderr,
        )

    def test_an_adapter_stays_with_its_base_and_can_be_exported_again(self):
        self.train("train.out=first", "train.stop_after=3")
        self.train("model.from=first", "lora.rank=2")
        for _ in range(2):
            self.assertIn(
                "base is no Hugging Face", self.weft("export", "out", "ads/one", "--adapter").stderr
            )
        self.train("train.out=first")
        shutil.copy(self.folder / "config.json", self.folder / "ads/one")
        self.assertAlmostEqual(
            self.evaluate("model.from=ads/one")["valid_loss"], self.column("valid_loss")[-1], delta=1e-5
        )
        self.assertIn(
            "not 8", self.refusal("model.from=out", "model.carry=optimizer", "lora.rank=8", "train.out=x")
        )
        settings = ("model.from=first", "lora.from=ads/one", "train.out=next")
        self.train(*settings, "train.stop_after=2")
        shutil.rmtree(self.folder / "ads")
        self.train(*settings)

    def test_verify_lists_only_what_is_trained(self):
        words = ("--lora.rank=2", "--lora.dropout=0.3", "--model.quantize=nf4", "--parallel.tp=2")
        table = self.weft("verify", "run.toml", *words, ranks=2).stdout
        self.assertIn("o_proj.lora_A.weight", table)
        self.assertNotIn("o_proj.weight", table)


class Extras(TuningTest):
    def test_the_warm_up_may_be_a_share_and_rows_count_tokens_and_epochs(self):
        for last in (4, 10):
            self.train("schedule.warmup_ratio=0.25", "train.eval_at_start=true", f"train.stop_after={last}")
        self.assertEqual(self.column("lr").index(0.01), 2)
        self.assertEqual(self.column("tokens"), [64 * step for step in range(1, 11)])
        self.assertEqual(self.column("epoch")[-1], 40 / 45)
        self.assertEqual(self.steps(having="valid_loss"), [0, 10])
        self.assertAlmostEqual(self.column("valid_loss")[0], math.log(257), delta=0.1)
        self.assertNotIn("damaged", self.weft("report", "out").stderr)

    def test_the_best_checkpoint_stays(self):
        self.write("valid.txt", "the 0123456789 QUICK BROWN fox " * 3)
        settings = (
            "checkpoint.keep_best=true",
            "train.eval_every=1",
            "checkpoint.keep=1",
            "checkpoint.keep_every=0",
            "train.steps=30",
        )
        self.train(*settings, "checkpoint.every=5")
        losses = self.column("valid_loss")
        best = 1 + losses.index(min(losses))
        self.assertLess(best, 25)
        self.assertEqual(self.saved_steps(), [best, 30])
        self.assertEqual(json.loads(self.weft("inspect", "out", "--json").stdout)["best_step"], best)

    def test_another_validation_has_its_own_best(self):
        self.train("checkpoint.keep_best=true", "train.eval_every=1", "train.stop_after=9")
        self.write("valid.txt", "0123456789" * 9)
        self.assertIn("the best so far", self.train("checkpoint.keep_best=true"))

    def test_special_tokens_grow_the_vocabulary_from_the_mean_row(self):
        letters = "abcdefghijklmnopqrstuvwxyz. "
        end = {"id": len(letters), "content": "</s>", "special": True}
        model = {"type": "BPE", "vocab": {letter: i for i, letter in enumerate(letters)}, "merges": []}
        (self.folder / "letters").mkdir()
        self.write(
            "letters/tokenizer.json",
            json.dumps({"model": model, "added_tokens": [end], "decoder": {"type": "Fuse"}}),
        )
        self.write("config.json", json.dumps(LLAMA | {"vocab_size": 29, "eos_token_id": 28}))
        self.make_base("data.tokenizer=letters")
        self.write("train.txt", "<q>the fox<a>jumps. " * 30)
        settings = (
            "model.from=base",
            "data.tokenizer=",
            'data.special_tokens=["<q>","</s>","<a>"]',
            "schedule.init_steps=1",
        )
        self.assertIn("lora.modules_to_save", self.refusal(*settings, "lora.rank=2"))
        self.train(*settings, "train.stop_after=1")
        for name in ("lm_head.weight", "model.embed_tokens.weight"):
            table = array("f", self.exported("out")[name])
            self.assertEqual(len(table), 31 * 32)
            self.assertAlmostEqual(table[30 * 32], sum(table[: 29 * 32 : 32]) / 29, delta=1e-7)
        self.train(*settings)
        self.exported("out")
        added = json.loads((self.folder / "out-exported/tokenizer.json").read_text())["added_tokens"]
        self.assertEqual({each["content"]: each["id"] for each in added}, {"</s>": 28, "<q>": 29, "<a>": 30})
        self.assertIn("a>jumps", self.weft("inspect", "out", "--step=2").stdout)
