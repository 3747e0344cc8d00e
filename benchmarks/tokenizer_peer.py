"""Compares `weft tokenize` with Hugging Face's `tokenizers`: every id, the speed, and weft's peak memory.

usage: tokenizer_peer.py WEFT FOLDER [KIND...]

FOLDER gets 10 MB of mixed text and the tokenizers, and keeps them for the next call. GPT-2's and SmolLM2's
are downloaded, and the others are trained on the text. Exits 1 if an id differs. Needs GNU time.
"""

import array
import json
import random
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

TEXT_BYTES = 10_000_000
TRAINED_VOCABULARY = 8000
TIMINGS = 3
HEADER = "| Case | Ids | encode_batch, MB/s | weft, MB/s | Ratio | weft at 10x, MB/s | Peak MB | At 10x |"
PUBLISHED = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
TRAINED = ["llama3", "qwen", "llama2", "mistral", "metaspace"]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ODD_PIECES = [
    *" \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff\u2581\x00",
    *["   ", "\r\n", "\n\n", "<s>", "</s>", "<|endoftext|>", "<|im_end|>", "'LL", "'\u017f", "1234567"],
    *["e\u0301", "o\u0302\u0323", "\u1100\u1161\u11a8", "\u212b", "\u0663\u00bd", "word"],
    "\U0001f1fa\U0001f1f8",
    "\U0001f469\u200d\U0001f469\u200d\U0001f467",
]
# Ideographs, kana, Hangul, Cyrillic, Arabic, Devanagari, emoji, and all that Unicode has in its first planes.
SCRIPTS = [
    (0x4E00, 0x9FFF),
    (0x3041, 0x30FF),
    (0xAC00, 0xD7A3),
    (0x410, 0x44F),
    (0x621, 0x669),
    (0x900, 0x97F),
    (0x1F300, 0x1FAFF),
    (0xA0, 0xD7FF),
    (0xE000, 0x323AF),
]


def cut_up(rng: random.Random, text: str) -> Iterator[str]:
    """Documents of about 20 to 20,000 characters."""
    at = 0
    while at < len(text):
        size = int(20 * 1000 ** rng.random())
        yield text[at : at + size]
        at += size


def mixed_documents() -> list[str]:
    """Prose and code from this Python's own files, and generated text in other scripts."""
    rng = random.Random(0)
    paths = sysconfig.get_paths()

    def gather(files: list[Path], share: float) -> str:
        text = ""
        for file in sorted(files):
            text += file.read_text(encoding="utf-8", errors="replace")
            if len(text) > share * TEXT_BYTES:
                break
        return text[: int(share * TEXT_BYTES)]

    library = Path(paths["stdlib"])
    prose = [*Path(paths["purelib"]).glob("*.dist-info/METADATA"), *library.glob("pydoc_data/topics.py")]
    documents = list(cut_up(rng, gather(prose, 0.25)))
    documents += cut_up(rng, gather(list(library.glob("[a-z]*.py")), 0.45))
    lexicons = [
        ["".join(chr(rng.randint(*script)) for _ in range(rng.randint(1, 5))) for _ in range(20_000)]
        for script in SCRIPTS
    ]
    size = sum(len(document.encode()) for document in documents)
    while size < TEXT_BYTES:
        lexicon = rng.choice([*lexicons, ODD_PIECES])
        # Low ranks are far the most common, as in a language.
        words = [lexicon[int(len(lexicon) ** rng.random()) - 1] for _ in range(rng.randint(5, 500))]
        gaps = rng.choice([[" "], ["", "", "\u3002"], ODD_PIECES])
        documents.append("".join(word + rng.choice(gaps) for word in words))
        size += len(documents[-1].encode())
    rng.shuffle(documents)
    return documents


def train_byte_level(kind: str, documents: list[str]) -> Any:
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama3"))
    words = LLAMA3_WORDS if kind == "llama3" else LLAMA3_WORDS.replace("{1,3}", "")
    if kind == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(words), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=TRAINED_VOCABULARY,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    return tokenizer


def train_byte_fallback(kind: str, documents: list[str]) -> Any:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    # As SentencePiece trains: spaces join each other and the next word, but never the word before.
    tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("\u2581*[^\u2581\n]{1,16}"), "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=TRAINED_VOCABULARY,
        limit_alphabet=2000,
        special_tokens=["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))],
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    tokenizer = Tokenizer(tokenizer.model)  # The byte tokens are in the vocabulary, but are not added tokens.
    if kind == "llama2":
        steps = [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    elif kind == "mistral":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always", split=True)
    return tokenizer


def make_tokenizer(kind: str, documents: list[str], path: Path) -> None:
    if kind in PUBLISHED:
        path.write_bytes(Path(hf_hub_download(PUBLISHED[kind], "tokenizer.json")).read_bytes())
        return
    train = train_byte_level if kind in ("llama3", "qwen") else train_byte_fallback
    tokenizer = train(kind, documents[::5])
    tokenizer.add_special_tokens(["<s>", "</s>"])
    if kind != "qwen":
        start = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=start)
    tokenizer.save(str(path))


def run_weft(weft: str, text: Path, tokenizer: Path, out: Path) -> tuple[float, float]:
    """The whole command's seconds and peak megabytes. A child of this process would inherit its peak."""
    for old in out.parent.glob(f"{out.name}.*"):
        old.unlink()
    command = [weft, "tokenize", str(text), "--tokenizer", str(tokenizer), "--out", str(out), "--eos", "none"]
    start = time.perf_counter()
    result = subprocess.run(["time", "-f", "%M", *command], capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        sys.exit(result.stderr)
    return seconds, int(result.stderr.split()[-1]) * 1024 / 1e6


def stored_documents(folder: Path) -> list[str]:
    """The text is kept, since it comes from the installed packages, which may change."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "text10.jsonl").exists():
        lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in mixed_documents())
        (folder / "text.jsonl").write_bytes(lines.encode())
        (folder / "text10.jsonl").write_bytes(lines.encode() * 10)
    return [json.loads(line)["text"] for line in (folder / "text.jsonl").read_bytes().splitlines()]


def compare(weft: str, folder: Path, kind: str, documents: list[str], suffix: str = "jsonl") -> bool:
    """Prints the row of one tokenizer on text.SUFFIX and text10.SUFFIX."""
    path = folder / f"{kind}.json"
    if not path.exists():
        make_tokenizer(kind, documents, path)
    peer = Tokenizer.from_file(str(path))
    peer_seconds, runs = [], []
    for _ in range(TIMINGS):
        encodings = None  # Freeing the last result is no part of the time.
        start = time.perf_counter()
        encodings = peer.encode_batch(documents)
        peer_seconds.append(time.perf_counter() - start)
        runs.append(run_weft(weft, folder / f"text.{suffix}", path, folder / "ids"))
    expected = array.array("H", (id_ for encoding in encodings or [] for id_ in encoding.ids))
    equal = expected.tobytes() == (folder / "ids.bin").read_bytes()
    long_seconds, long_peak = run_weft(weft, folder / f"text10.{suffix}", path, folder / "ids")

    megabytes = sum(len(document.encode()) for document in documents) / 1e6
    ours = megabytes / statistics.median(seconds for seconds, _ in runs)
    theirs = megabytes / statistics.median(peer_seconds)
    print(
        f"| {kind}, {suffix} | {len(expected):,} {'equal' if equal else 'DIFFER'} | {theirs:.1f} "
        f"| {ours:.1f} | {ours / theirs:.1f} | {10 * megabytes / long_seconds:.1f} "
        f"| {max(peak for _, peak in runs):.0f} | {long_peak:.0f} |",
        flush=True,
    )
    return equal


def main() -> int:
    kinds = sys.argv[3:] or [*PUBLISHED, *TRAINED]
    if len(sys.argv) < 3 or not set(kinds) <= {*PUBLISHED, *TRAINED}:
        sys.exit(f"{__doc__}\nKinds: {' '.join([*PUBLISHED, *TRAINED])}")
    weft, folder = sys.argv[1], Path(sys.argv[2])
    documents = stored_documents(folder)
    print(HEADER)
    results = [compare(weft, folder, kind, documents) for kind in kinds]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
