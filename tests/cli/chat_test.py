"""A base model learns to chat on two ranks, and its export answers and stops."""

import json
import os
from pathlib import Path
from unittest import mock

from harness import LLAMA, WeftTest

END_OF_TEXT, END_OF_TURN = 256, 258
ANSWERS = {"hi": "olá 🙂", "bye": "ciao"}
TAUGHT_SYSTEM = {"role": "system", "content": "loud"}
CHAT_SETTINGS = ("data.train=chats.jsonl", "data.valid=chats.jsonl", "data.seq_len=64", "data.tokenizer=")
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def turns(question: str, answer: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


class Chat(WeftTest):
    def setUp(self) -> None:
        """Makes the model "base", whose tokenizer has ChatML's tokens but no template."""
        super().setUp()
        self.write("config.json", json.dumps(LLAMA | {"vocab_size": 259, "eos_token_id": END_OF_TEXT}))
        self.train("train.steps=1", "train.out=first")
        self.weft("export", "first", "base")
        rules = json.loads(self.read("base/tokenizer.json"))
        (end,) = rules["added_tokens"]
        rules["added_tokens"] += [
            end | {"id": END_OF_TURN - 1, "content": "<|im_start|>"},
            end | {"id": END_OF_TURN, "content": "<|im_end|>"},
        ]
        self.write("base/tokenizer.json", json.dumps(rules))
        chats = [turns(*pair) for pair in ANSWERS.items()] + [[TAUGHT_SYSTEM, *turns("hi", "HEY")]]
        self.write("chats.jsonl", "".join(json.dumps({"messages": chat}) + "\n" for chat in chats * 4))

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()

    def answer(self, model: str, question: str, *options: str) -> str:
        return self.weft(
            "generate", model, "--chat", "--prompt", question, "--temperature=0", *options
        ).stdout

    def test_the_export_of_a_fine_tune_answers_as_taught_and_stops(self) -> None:
        settings = (*CHAT_SETTINGS, "model.from=base", "data.chat_template=chatml", "train.steps=150")
        self.train(*settings, "train.stop_after=75", ranks=2)
        self.train(*settings)
        self.weft("export", "out", "tuned")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            self.assertEqual(self.read(f"tuned/{name}"), self.read(f"base/{name}"))
        self.assertIn("<|im_start|>", self.read("tuned/chat_template.jinja"))
        generation = json.loads(self.read("tuned/generation_config.json"))
        self.assertEqual(generation["eos_token_id"], [END_OF_TURN, END_OF_TEXT])
        for question, answer in ANSWERS.items():
            self.assertEqual(self.answer("tuned", question), answer)
        self.assertEqual(self.answer("out", "hi", "--system", TAUGHT_SYSTEM["content"]), "HEY")
        self.assertEqual(self.answer("out", "hi", "--max-tokens=3"), "ol\ufffd")

        # Without --chat, only the generation settings know where a turn ends.
        prompt = "<|im_start|>user\nbye<|im_end|>\n<|im_start|>assistant\n"
        self.assertEqual(self.weft("generate", "tuned", "--prompt", prompt, "--top-k=1").stdout, "ciao")
        (self.folder / "tuned/generation_config.json").unlink()
        self.assertEqual(self.answer("tuned", "bye"), "ciao")

    def test_a_token_file_brings_its_template_along(self) -> None:
        self.weft("tokenize", "chats.jsonl", "--tokenizer=base", "--chat-template=chatml", "--out=ready")
        self.train(*CHAT_SETTINGS, "model.from=base", "data.train=ready", "data.valid=ready", "train.steps=1")
        self.weft("export", "out", "tuned")
        self.assertIn("<|im_start|>", self.read("tuned/chat_template.jinja"))
        self.assertIn(END_OF_TURN, json.loads(self.read("tuned/generation_config.json"))["eos_token_id"])

    def test_a_model_of_bytes_keeps_its_template(self) -> None:
        self.train(*CHAT_SETTINGS, "data.tokenizer=bytes", "data.chat_template=mistral", "train.steps=150")
        self.weft("export", "out", "tuned")
        self.assertIn("[INST]", self.read("tuned/chat_template.jinja"))
        for model in ("out", "tuned"):
            for question, answer in ANSWERS.items():
                self.assertEqual(self.answer(model, question), f" {answer}")  # The space is Mistral's.

    def test_chatting_needs_a_template(self) -> None:
        errors = self.weft("generate", "base", "--chat", "--prompt=hi", status=2).stderr
        self.assert_one_message(errors, "no chat template", "--chat-template")
        self.answer("base", "hi", "--chat-template=chatml", "--max-tokens=1")

    def test_the_example_runs_with_its_model_in_the_cache(self) -> None:
        self.enterContext(mock.patch.dict(os.environ, HF_HUB_CACHE=str(self.folder / "hub")))
        self.cache_model("base", "hub", "HuggingFaceTB/SmolLM2-135M-Instruct")
        smaller = ("--data.seq_len=64", "--train.steps=1", "--data.valid_fraction=0.3", "--train.device=cpu")
        chats = ("--data.train=chats.jsonl", "--data.chat_template=chatml")
        self.weft("train", str(EXAMPLES / "chat/run.toml"), *smaller, *chats)
        self.assertEqual(self.saved_steps("runs/run"), [1])
