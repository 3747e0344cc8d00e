"""An export prompts and stops as its run was trained, and the tokenizer is the one that the weights know."""

import json
import shutil
from pathlib import Path
from typing import Any

from harness import LLAMA, WeftTest

RELEASED = Path(__file__).resolve().parents[1] / "released/e96c9fd"
END, VOCABULARY = 269, 280
TURNS = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
WITH_TOOLS = "{{ tools | tojson }}" + TURNS
TOOL_FILE = "additional_chat_templates/tool_use.jinja"
CHAT = {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ho"}]}
ON_CHATS = ("data.train=chats.jsonl", "data.valid=", "data.seq_len=64")


class Served(WeftTest):
    def setUp(self) -> None:
        super().setUp()
        shutil.copytree(RELEASED / "inputs/tokenizer", self.folder / "tok")
        self.write("config.json", json.dumps(LLAMA | {"vocab_size": VOCABULARY}))
        self.write("chats.jsonl", (json.dumps(CHAT) + "\n" + json.dumps(CHAT | {"tools": [1]}) + "\n") * 4)

    def load(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())

    def change(self, name: str, **entries: Any) -> None:
        self.write(name, json.dumps(self.load(name) | entries))

    def export(self, *settings: str) -> str:
        """Trains with a resume, so that all passes through a checkpoint, and exports to "model"."""
        settings = ("data.tokenizer=tok", "train.steps=2", *settings)
        log = self.train(*settings, "train.stop_after=1") + self.train(*settings)
        return log + self.weft("export", "out", "model").stderr

    def ids(self, tokenizer: str, data: str) -> bytes:
        self.weft("tokenize", data, f"--tokenizer={tokenizer}", "--out=ids")
        return (self.folder / "ids.bin").read_bytes()

    def write_named_templates(self, folder: str) -> None:
        (self.folder / folder / TOOL_FILE).parent.mkdir()
        self.write(f"{folder}/{TOOL_FILE}", WITH_TOOLS)
        self.write(f"{folder}/chat_template.jinja", TURNS)

    def assert_named_templates(self) -> None:
        self.assertEqual((self.folder / "model" / TOOL_FILE).read_text(), WITH_TOOLS)
        self.assertEqual((self.folder / "model/chat_template.jinja").read_text(), TURNS)

    def test_the_template_that_was_replaced_is_gone(self) -> None:
        self.change("tok/tokenizer_config.json", chat_template=TURNS)
        self.write_named_templates("tok")
        self.write("chats.jsonl", (json.dumps(CHAT) + "\n") * 8)
        self.export(*ON_CHATS, "data.chat_template=chatml")
        self.assertNotIn("chat_template", self.load("model/tokenizer_config.json"))
        self.assertIn("<|im_start|>", (self.folder / "model/chat_template.jinja").read_text())
        self.assertFalse((self.folder / "model" / TOOL_FILE).exists())

    def test_named_templates_reach_the_export(self) -> None:
        self.write_named_templates("tok")
        self.export(*ON_CHATS)
        self.assert_named_templates()

    def test_a_token_file_brings_its_named_templates(self) -> None:
        shutil.copytree(self.folder / "tok", self.folder / "chatty")
        self.write_named_templates("chatty")
        self.weft("tokenize", "chats.jsonl", "--tokenizer=chatty", "--out=ready")
        self.export(*ON_CHATS, "data.train=ready")
        self.assert_named_templates()

    def test_a_class_that_would_drop_a_step_is_not_named(self) -> None:
        self.change("tok/tokenizer_config.json", tokenizer_class="GPT2Tokenizer", pad_token="<pad>")
        steps = [{"type": "Digits"}, {"type": "ByteLevel", "add_prefix_space": False}]
        self.change("tok/tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
        self.export()
        self.assertEqual(
            self.load("model/tokenizer_config.json")["tokenizer_class"], "PreTrainedTokenizerFast"
        )
        rules = self.load("model/tokenizer.json")
        self.assertEqual(rules["pre_tokenizer"]["pretokenizers"], steps)
        self.assertEqual(rules["added_tokens"][-1]["content"], "<pad>")
        self.assertEqual(list((self.folder / "model").glob("first.*")), [])
        self.write("text.txt", "a <pad>  7")
        self.assertEqual(self.ids("model", "text.txt"), self.ids("tok", "text.txt"))

    def test_gpt2_has_its_context_under_the_converters_name(self) -> None:
        self.export("model.config=gpt2.json", "data.tokenizer=bytes")
        self.assertEqual(self.load("model/config.json")["n_ctx"], 16)

    def test_a_default_end_id_gives_way_to_the_tokenizers_end_token(self) -> None:
        (self.folder / "tok/tokenizer_config.json").unlink()
        self.change("config.json", bos_token_id=1, eos_token_id=2)
        self.write("generation_config.json", json.dumps({"eos_token_id": 2}))
        self.export()
        self.assertEqual(self.load("model/tokenizer_config.json"), {"eos_token": "<|endoftext|>"})
        config = self.load("model/config.json")
        self.assertEqual((config["bos_token_id"], config["eos_token_id"]), (None, END))
        self.assertEqual(self.load("model/generation_config.json")["eos_token_id"], END)

    def test_a_run_keeps_the_end_token_that_the_first_rules_chose(self) -> None:
        self.change("config.json", eos_token_id=2)
        self.write("tok/tokenizer_config.json", json.dumps({"weft_end_token_id": 2}))  # As they recorded it.
        self.train("data.tokenizer=tok", "train.stop_after=5")
        (self.folder / "tok/tokenizer_config.json").unlink()
        self.train("data.tokenizer=tok")
        self.assertEqual(self.steps(), list(range(1, 11)))

    def test_a_released_token_file_is_warned_of_only_if_the_ids_have_changed(self) -> None:
        settings = ("data.tokenizer=tok", f"data.train={RELEASED}/tokens/dye", "train.steps=1")
        self.assertNotIn("warning", self.train(*settings))
        self.write("tok/added_tokens.json", json.dumps({"<think>": 272}))
        log = self.train(*settings, "train.out=later", ranks=2)
        self.assertEqual(log.count("was made by an earlier weft"), 1, log)

    def test_another_models_tokenizer_is_warned_of(self) -> None:
        self.assertNotIn("warning", self.export())
        tuning = ("model.config=", "model.from=model", "train.steps=1")
        self.assertNotIn("warning", self.train(*tuning, "data.tokenizer=tok", "train.out=same"))
        rules = self.load("tok/tokenizer.json")
        vocabulary = rules["model"]["vocab"]
        rules["model"]["vocab"] = dict(zip(vocabulary, reversed(vocabulary.values()), strict=True))
        self.write("tok/tokenizer.json", json.dumps(rules))
        log = self.train(*tuning, "data.tokenizer=tok", "train.out=other", ranks=2)
        self.assertEqual(log.count("were trained with another tokenizer"), 1, log)
