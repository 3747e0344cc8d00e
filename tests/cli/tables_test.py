"""CSV, TSV, Parquet and save_to_disk folders give the tokens of the same records as JSON lines."""

import csv
import gzip
import io
import json
import unittest

from data_harness import HAS_ARROW, DataTest, chat, needs_arrow, turns

ALPACA = [('Say "hi", twice', "", "hi,\nhi"), ("Add.", "007\t1e3", "NA"), (" café 🙂", "", "null")]
WANTED = [chat('Say "hi", twice', "hi,\nhi"), chat("Add.\n\n007\t1e3", "NA"), chat(" café 🙂", "null")]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


class WithoutArrow(DataTest):
    @unittest.skipIf(HAS_ARROW, "this build has Arrow")
    def test_tables_are_refused_with_the_cure(self):
        for name in ("a.csv", "a.parquet", "a.arrow"):
            self.assert_refused([self.put(name, "text\na\n")], name, "Apache Arrow", "scripts/install-deps")


@needs_arrow
class Separated(DataTest):
    def test_files_as_spreadsheets_save_them(self):
        rows = [("instruction", "input", "output"), *ALPACA]
        untidy = [("", "", "", ""), (" Instruction", "Input", "Output ", "")]
        untidy += [line for row in ALPACA for line in ((*row, ""), ("", "", "", ""), ())]
        forms = {
            "plain.csv": table(rows, lineterminator="\n").rstrip(),
            "excel.csv": table(rows).encode("utf-8-sig"),
            "quoted.CSV": table(rows, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
            "european.csv": table([(), *rows], delimiter=";").encode("utf-8-sig"),
            "untidy.csv": table(untidy),
            "unicode.tsv": table(rows, delimiter="\t").encode("utf-16"),
            "packed.csv.gz": gzip.compress(table(rows).encode()),
        }
        for name, content in forms.items():
            self.assertEqual(self.chats(self.put(name, content)), WANTED, name)
            self.assertNotIn("note:", self.said)

    def test_rows_are_whole_wherever_blocks_end(self):
        texts = [f'{row},"\r\n' * (row % 40) + "." for row in range(6000)] + ["long\n" * 400_000]
        texts += ["a" * shift + "Юб각\0🙂\\" * 9 for shift in range(16)]
        self.put("a.csv", table([("", "text"), *enumerate(texts)]))
        self.tokenize(self.put("a.jsonl", [{"text": text} for text in texts]))
        wanted = self.ids()
        self.tokenize("a.csv", ranks=2)
        self.assertTrue(self.ids() == wanted)
        self.assertIn('6,017 records: the key "column 1" is not used (first at a.csv, row 2)', self.said)

    def test_quotes_that_enclose_no_tsv_cell_are_text(self):
        name = self.put("a.tsv", 'id\ttext\r\n1\t"To be" or not\r\n2\t"a ""b""\n\tc"\r\n3\t5" wide')
        self.assertEqual(self.texts(name), ['"To be" or not', 'a "b"\n\tc', '5" wide'])

    def test_json_in_cells(self):
        rows = [
            ("messages", "label"),
            (json.dumps(turns("a", "b")), "TRUE"),
            (json.dumps(turns("c", "d")), "FALSE"),
        ]
        self.assertEqual(self.chats(self.put("a.csv", table(rows))), [chat("a", "b")])
        self.assert_refused(
            [self.put("a.csv", table([["messages"], [turns("a", "b")]]))], "row 2", "json.dumps"
        )

    def test_each_fault_is_named(self):
        faults = {
            "text, id\na, 1\n": ("a space after each separator",),
            "My data,\n,\ntext,id\na,1\n": ("remove any title",),
            "": ("no record",),
            'text,id\na,1\n\n"b \\"c\\" d",2\n': ("row 3", "does not enclose"),
            'id\ttext\n1\t"Hello\n2\tb\n3\tsize 5"\n': ("row 2", "does not enclose"),
            "text,id\na,1\nb,c,2\nd,3\n": ("row 3", "3 cells"),
            "My data\ntext,id\na,1\n": ("row 2", "header"),
            'text,id\na,1\nb,"2\nc,3\n': ("quote in row 3",),
            "text,text\na,b\n": ('two columns named "text"',),
            "text\ncafé\n".encode("cp1252"): ("row 2", "UTF-8"),
            "text\n": ("no record",),
        }
        for content, parts in faults.items():
            self.assert_refused([self.put("a.csv", content)], "a.csv", *parts)
        self.put("a.csv", "text,id\na,1\nb,c,2\nd,3\n")
        self.assertEqual(self.texts("a.csv", "--bad-records", "skip"), ["a", "d"])


@needs_arrow
class Columnar(DataTest):
    def test_parquet_and_a_saved_data_set(self):
        rows = [dict(zip(("instruction", "input", "output"), row, strict=True)) for row in ALPACA]
        for split in ("train", "test"):
            self.put(
                f"set/{split}/state.json",
                '{"_data_files": [{"filename": "z.arrow"}, {"filename": "a.arrow"}]}',
            )
            self.put(f"set/{split}/dataset_info.json", "{}")
        self.put("set/dataset_dict.json", '{"splits": ["train", "test"]}')
        self.pyarrow(f"""
t = pa.Table.from_pylist({rows!r})
pq.write_table(t, "a.parquet", row_group_size=2)
with pa.ipc.new_file("a.arrow", t.schema) as file: file.write(t)
for split in ("train", "test"):
    for name, part in (("z", t[:1]), ("a", t[1:]), ("cache-1", t)):
        with pa.ipc.new_stream(f"set/{{split}}/{{name}}.arrow", t.schema) as stream: stream.write(part)
""")
        for name in ("a.parquet", "a.arrow", "set/train", "set"):
            self.assertEqual(self.chats(name), WANTED, name)
        self.assertIn("cache-1.arrow", self.said)
        for name in ("a.parquet", "a.arrow"):
            self.assert_refused(
                [self.put(name, (self.folder / name).read_bytes()[:500])], name, "cannot be read"
            )

    def test_no_type_is_read_as_null(self):
        self.write(
            "template.jinja",
            "{% for m in messages %}{{ m.content }}"
            "{{ (m.extra or '') and m.extra | tojson }}{{ eos_token }}{% endfor %}{{ tools | tojson }}",
        )
        self.pyarrow("""
import datetime
extra = pa.struct([("map", pa.map_(pa.string(), pa.int8())), ("day", pa.date32()),
                   ("real", pa.float64()), ("other", pa.string())])
message = pa.struct([("role", pa.string()), ("content", pa.binary()), ("extra", extra)])
answer = {"role": "assistant", "content": b"b",
          "extra": {"map": [("k", 1)], "day": datetime.date(2020, 1, 2), "real": 2.0}}
tools = pa.ListArray.from_arrays([0, 1], pa.array(['{"name": "f", "n": [1]}'], pa.json_()))
messages = pa.array([[{"role": "user", "content": b"a"}, answer]], pa.list_(message))
pq.write_table(pa.table({"messages": messages, "tools": tools, "image": [b"\\xff\\xd8"]}), "a.parquet")
pq.write_table(pa.table({"text": [b"a", b"\\xff"], "image": [b"\\xff", None]}), "b.parquet")
""")
        wanted = 'a¶[b{"map": {"k": 1}, "day": "2020-01-02", "real": 2.0}¶][{"name": "f", "n": [1]}]'
        self.assertEqual(self.chats("a.parquet"), [wanted])
        self.assertIn('the key "image" is not used (a.parquet, row 1)', self.said)
        self.assert_refused(["b.parquet"], "b.parquet, row 2", "UTF-8")

    def test_three_formats_give_the_same_losses(self):
        rows = [(f"Q{row}?", "", "a" * (1 + row % 5)) for row in range(12)]
        records = [{"messages": turns(question, answer)} for question, _, answer in rows]
        self.put("a.jsonl", records)
        self.put("a.csv", table([("Frage", "input", "output"), *rows]).encode("utf-8-sig"))
        self.pyarrow(f"pq.write_table(pa.Table.from_pylist({records!r}), 'a.parquet')")
        for name, *more in (["a.jsonl"], ["a.parquet"], ["a.csv", "data.columns.instruction=Frage"]):
            settings = ("data.chat_template=template.jinja", "data.seq_len=40", "train.steps=2", *more)
            self.train(f"data.train={name}", f"train.out={name}.run", *settings)
            self.assertEqual(self.column("loss", f"{name}.run"), self.column("loss", "a.jsonl.run"))
