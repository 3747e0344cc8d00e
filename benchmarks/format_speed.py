"""`weft tokenize` in each input format: its speed against `tokenizers`, and its memory at ten times the size.

usage: format_speed.py WEFT FOLDER [FORMAT...]

The text is that of tokenizer_peer.py, with SmolLM2's tokenizer. The peer is handed the documents in memory,
so it pays for no reading or unpacking. Exits 1 if an id differs. Needs GNU time, zstd and pyarrow.
"""

import bz2
import csv
import gzip
import json
import lzma
import subprocess
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet

from tokenizer_peer import HEADER, compare, stored_documents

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
    documents = stored_documents(folder)
    for kind in kinds:
        if not (folder / f"text10.{kind}").exists():
            write(folder / f"text.{kind}", kind, documents)
            write(folder / f"text10.{kind}", kind, documents * 10)
    print(HEADER)
    results = [compare(weft, folder, "smollm2", documents, kind) for kind in kinds]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
