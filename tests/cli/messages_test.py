"""Advice on unknown words, numbers and plurals in messages, and the form of --help."""

import json
import re

from harness import LLAMA, WeftTest

FOREIGN_KEYS = {
    "data.max_length": "data.seq_len",
    "train.batch_size": "train.global_batch",
    "train.per_device_train_batch_size": "train.micro_batch",
    "training.gradient_accumulation_steps": "train.global_batch",
    "learning_rate": "optimizer.lr",
    "train.num_train_epochs": "train.epochs",
    "schedule.lr_warmup_fraction": "schedule.warmup_ratio",
    "model_name_or_path": "model.from",
    "sequence_len": "data.seq_len",
    "seq-length": "data.seq_len",
    "tensor-model-parallel-size": "parallel.tp",
    "parallel.context_parallel_size": "parallel.sp",
    "model.num_layers": "model.config",
    "lora.r": "lora.rank",
    "load_in_4bit": "model.quantize",
}


class Messages(WeftTest):
    def refusal(self, *words: str) -> str:
        errors = self.weft(*words, status=2).stderr
        self.assert_one_message(errors)
        return errors

    def test_a_key_of_another_trainer_is_answered_in_a_file_and_as_a_flag(self) -> None:
        for key, answer in FOREIGN_KEYS.items():
            self.write("other.toml", f"{key} = 1")
            for errors in (
                self.refusal("train", "other.toml"),
                self.refusal("train", "run.toml", f"--{key}", "1"),
            ):
                self.assertIn(answer, errors)
                self.assertNotIn("did you mean", errors)

    def test_only_a_near_miss_gets_a_guess(self) -> None:
        for line, meant in {
            "trian": "train",
            "train run.toml --data.sequ_len=1": "data.seq_len",
            "train run.toml --data.seq-len=1": "data.seq_len",
            "train run.toml --lr=1": "optimizer.lr",
            "train run.toml --train.recompute=selectve": "selective",
            "train run.toml --model.override.rope_teta=1": "rope_theta",
            "plan run.toml --rank=1": "--ranks",
            "dpo": None,
            "banana": None,
            "train run.toml --data.colour=1": None,
            "train run.toml --train.recompute=all": None,
            "train run.toml --model.override.colour=1": None,
            "plan run.toml --colour": None,
        }.items():
            guesses = re.findall(r"did you mean (\S+)\?", self.refusal(*line.split()))
            self.assertEqual(guesses, [meant] if meant else [], line)

    def test_commands_and_flags_of_other_tools_are_answered(self) -> None:
        self.assertIn("weft train", self.refusal("sft"))
        self.assertIn("train.objective", self.refusal("dpo"))
        self.assertIn("no such training", self.refusal("grpo"))
        self.assertIn("flag is --max-tokens", self.refusal("generate", "out", "--max_new_tokens=3"))
        self.assertIn("flag is --out", self.refusal("tokenize", "train.txt", "--output-prefix", "x"))

    def test_a_mistyped_run_folder_is_not_taken_for_a_hub_name(self) -> None:
        for path in ("runs/typo", "elsewhere/typo", "typo"):
            self.assertIn("does not exist; give a run folder", self.refusal("export", path, "model"))
        (self.folder / "mine/first").mkdir(parents=True)
        for words in (("export", "mine/frist", "model"), ("generate", "mine/frist", "--prompt=a")):
            self.assertIn("did you mean mine/first?", self.refusal(*words))
        self.assertNotIn("hf download", self.train("model.from=runs/typo", status=2))

    def test_the_cure_for_a_small_vocabulary_works(self) -> None:
        self.write_tokens("large", [300] * 100)
        self.assert_one_message(self.train("data.train=large", status=2), "cannot grow", "model.config")
        self.write("config.json", json.dumps(LLAMA | {"vocab_size": 301}))
        self.train("data.train=large", "train.steps=1")

    def test_numbers_are_shown_as_typed(self) -> None:
        for key, number in (
            ("schedule.warmup_steps", "0.03"),
            ("optimizer.beta1", "1.10"),
            ("optimizer.lr", "-3e-4"),
            ("train.threads", "2_000"),
        ):
            self.write("other.toml", f"\n{key} = {number} # é")
            self.assertIn(f"{key} is {number};", self.refusal("train", "other.toml"))
            self.assertIn(f"{key} is {number};", self.train(f"{key}={number}", status=2))
        self.write("other.toml", 'data.train = [{path = "é", weight = -0.1}]')
        self.assertIn(" is -0.1;", self.refusal("train", "other.toml"))

    def test_one_of_a_thing_is_singular(self) -> None:
        self.write("config.json", json.dumps(LLAMA | {"num_hidden_layers": 1}))
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
        self.write("chat.jsonl", json.dumps({"messages": turns}))
        chat = ("data.train=chat.jsonl", "data.valid=", "data.chat_template=chatml", "data.seq_len=128")
        text = self.train(*chat, "train.steps=1")
        text += self.weft("plan", "run.toml", "--ranks=1", "--train.steps=1").stdout
        text += self.train("parallel.dp=2", "train.out=other", status=2)
        self.assertEqual(re.findall(r"(?<![\d.,=x] )(?<![\d.,=])\b1 (?!is|has|was)[a-z]+[^s\W]s\b", text), [])
        for words in ("1 step ", "1 layer,", "1 conversation ", "1 rank gives"):
            self.assertIn(words, text)

    def test_all_help_is_plain_text_within_100_columns(self) -> None:
        overview = self.weft("--help").stdout
        texts = [
            self.weft(name, "--help").stdout for name in re.findall(r"^  (\w+) ", overview, re.MULTILINE)
        ]
        self.assertGreater(len(texts), 10)
        for line in "".join([overview, *texts]).splitlines():
            self.assertLessEqual(len(line), 100, line)
            self.assertNotRegex(line, r"`|^\||\*\*")
        self.assertNotIn("`", self.weft("--complete", "train", "--").stdout)

    def test_windows_beyond_the_models_positions_get_one_warning(self) -> None:
        def warnings(*settings: str, ranks: int = 0) -> int:
            out = f"train.out=out{len(settings)}-{ranks}"
            return self.train(out, "train.steps=1", *settings, ranks=ranks).count(
                "max_position_embeddings of 8"
            )

        self.write("config.json", json.dumps(LLAMA | {"max_position_embeddings": 8}))
        self.assertEqual(warnings(ranks=2), 1)
        self.assertEqual(warnings("data.seq_len=8"), 0)
        scaling = ("model.override.rope_scaling.rope_type=yarn", "model.override.rope_scaling.factor=2")
        self.assertEqual(warnings(*scaling), 0)
        self.assertEqual(warnings(*scaling, "data.seq_len=17"), 1)
