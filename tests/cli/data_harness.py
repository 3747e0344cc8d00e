"""Tokenizes small files with the `bytes` tokenizer, so that a test can read the result as text."""

import json
import os
import struct
import subprocess
import unittest
from pathlib import Path

from harness import TIME_LIMIT_SECONDS, WeftTest

END = "¶"
HAS_ARROW = (Path(os.environ["WEFT_PROGRAM"]).parent / "libweft_arrow.so").exists()
needs_arrow = unittest.skipUnless(HAS_ARROW, "this build has no Arrow")
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def turns(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(contents)]


def chat(question, answer):
    """What `documents` gives for one exchange."""
    return f"user:{question}{END}assistant:[{answer}{END}]"


class DataTest(WeftTest):
    def setUp(self):
        super().setUp()
        self.write("template.jinja", TEMPLATE)

    def put(self, name, content):
        """Writes bytes, a text, or a list of records."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = lines_of(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def pyarrow(self, script):
        start = "import pyarrow as pa, pyarrow.parquet as pq\n"
        command = [os.environ["WEFT_ARROW_PYTHON"], "-c", start + script]
        subprocess.run(command, cwd=self.folder, check=True, timeout=TIME_LIMIT_SECONDS)

    def tokenize(self, *words, ranks=0, status=0):
        flags = ["--out", "t", *([] if "--tokenizer" in words else ["--tokenizer", "bytes"])]
        self.said = self.weft("tokenize", *words, *flags, ranks=ranks, status=status).stderr
        return self.said

    def ids(self):
        tokens = (self.folder / "t.bin").read_bytes()
        return list(struct.unpack(f"<{len(tokens) // 2}H", tokens))

    def documents(self):
        """Each as text. In conversations, scored tokens are in brackets."""
        index, ids = (self.folder / "t.idx").read_bytes(), self.ids()
        loss = self.folder / "t.loss"
        marks = loss.read_bytes() if loss.exists() else bytes(len(ids))
        documents, begin = [], 0
        for length in struct.unpack_from(f"<{struct.unpack_from('<Q', index, 18)[0]}i", index, 34):
            text, scored = b"", 0
            for at in range(begin, begin + length):
                text += (b"]", b"[")[marks[at]] if marks[at] != scored else b""
                text += END.encode() if ids[at] == 256 else bytes([ids[at]])
                scored = marks[at]
            documents.append((text + b"]" * scored).decode())
            begin += length
        return documents

    def texts(self, *words, ranks=0):
        self.tokenize(*words, ranks=ranks)
        return [document.removesuffix(END) for document in self.documents()]

    def chats(self, *words):
        self.tokenize(*words, "--chat-template", "template.jinja")
        return self.documents()

    def assert_refused(self, words, *parts):
        self.assert_one_message(self.tokenize(*words, status=2), *parts)
