"""`weft tokenize` in each input format: its speed against `tokenizers`, and its memory at ten times the size.

usage: format_speed.py WEFT FOLDER [FORMAT...]

The text is that of tokenizer_peer.py, with SmolLM2's tokenizer. The peer is handed the documents in memory,
so it pays for no reading or unpacking. Exits 1 if an id differs. Needs GNU time, zstd and pyarrow.
"""

import array
import bz2
import csv
import gzip
import json
import lzma
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pyarrow
import pyarrow.parquet
from tokenizers import Tokenizer

from tokenizer_peer import TIMINGS, make_tokenizer, mixed_documents, run_weft

FORMATS = [
    "jsonl",
    "json",
    "csv",
    "tsv",
    "parquet",
    "arrow",
    "jsonl.gz",
    "jsonl.zst",
    "jsonl.xz",
    "jsonl.bz2",
]
ROWS_IN_A_BATCH = 1000  # As `datasets` saves them.


def write(path: Path, kind: str, documents: list[str]) -> None:
    records = [{"text": text} for text in documents]
    if kind in ("csv", "tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="," if kind == "csv" else "\t").writerows(
                [text] for text in ["text", *documents]
            )
    elif kind == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif kind == "arrow":
        table = pyarrow.Table.from_pylist(records)
        with pyarrow.ipc.new_stream(str(path), table.schema) as stream:
            stream.write_table(table, max_chunksize=ROWS_IN_A_BATCH)
    elif kind == "json":
        path.write_bytes(json.dumps(records, ensure_ascii=False).encode())
    else:
        lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
        if kind.endswith("zst"):
            lines = subprocess.run(["zstd"], input=lines, capture_output=True, check=True).stdout
        elif kind.endswith("gz"):
            lines = gzip.compress(lines, 6)
        elif kind.endswith("xz"):
            lines = lzma.compress(lines)
        elif kind.endswith("bz2"):
            lines = bz2.compress(lines)
        path.write_bytes(lines)


def main() -> int:
    kinds = sys.argv[3:] or FORMATS
    if len(sys.argv) < 3 or not set(kinds) <= set(FORMATS):
        sys.exit(f"{__doc__}\nFormats: {' '.join(FORMATS)}")
    weft, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    stored = folder / "documents.json"  # The text comes from the installed packages, which may change.
    if not stored.exists():
        stored.write_text(json.dumps(mixed_documents()))
    documents = json.loads(stored.read_text())
    megabytes = sum(len(document.encode()) for document in documents) / 1e6
    tokenizer = folder / "smollm2.json"
    make_tokenizer("smollm2", documents, tokenizer)
    peer = Tokenizer.from_file(str(tokenizer))

    all_equal = True
    print("| Format | Ids | encode_batch, MB/s | weft, MB/s | Ratio | weft at 10x, MB/s | Peak MB | At 10x |")
    for kind in kinds:
        short, long = folder / f"formats.{kind}", folder / f"formats10.{kind}"
        if not long.exists():
            write(short, kind, documents)
            write(long, kind, documents * 10)
        peer_seconds, runs = [], []
        for _ in range(TIMINGS):
            encodings = None  # Freeing the last result is no part of the time.
            start = time.perf_counter()
            encodings = peer.encode_batch(documents)
            peer_seconds.append(time.perf_counter() - start)
            runs.append(run_weft(weft, short, tokenizer, folder / "ids"))
        expected = array.array("H", (id_ for encoding in encodings or [] for id_ in encoding.ids))
        equal = expected.tobytes() == (folder / "ids.bin").read_bytes()
        all_equal = all_equal and equal
        long_seconds, long_peak = run_weft(weft, long, tokenizer, folder / "ids")
        ours = megabytes / statistics.median(seconds for seconds, _ in runs)
        theirs = megabytes / statistics.median(peer_seconds)
        print(
            f"| {kind} | {'equal' if equal else 'DIFFER'} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.1f} "
            f"| {10 * megabytes / long_seconds:.1f} "
            f"| {max(peak for _, peak in runs):.0f} | {long_peak:.0f} |",
            flush=True,
        )
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
