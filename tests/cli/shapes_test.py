"""The shapes of everyday records, the marks on them, and what is said of all that is not used."""

import json

from data_harness import END, DataTest, chat, lines_of, turns

TEA = turns("Tea?", "Yes.")


class Shapes(DataTest):
    def test_each_shape_of_one_exchange_gives_the_same_tokens(self):
        records = [
            {"instruction": "Tea?", "input": "", "output": "Yes."},
            {"instruction": "Tea?", "input": float("nan"), "output": "Yes.", "system": ""},
            {"instruction": "Tea?", "context": "", "response": "Yes."},
            {"question": "Tea?", "answer": "Yes."},
            {"Question ": "Tea?", "ANSWER": "Yes."},
            {"prompt": "Tea?", "response": "Yes."},
            {"input": "Tea?", "output": "Yes."},
            {"conversation": TEA},
            {"messages": json.dumps(TEA)},
            {"messages": {"role": ["user", "assistant"], "content": ["Tea?", "Yes."]}},
            {"prompt": TEA[:1], "completion": "Yes."},
            {"prompt": "Tea?", "completion": TEA[1:]},
            {"prompt": json.dumps(TEA[:1], indent=1), "completion": "Yes."},
            {"prompt": json.dumps(TEA[:1]), "completion": json.dumps(TEA[1:])},
        ]
        self.assertEqual(self.chats(self.put("a.jsonl", records)), [chat("Tea?", "Yes.")] * len(records))
        self.assertNotIn("note:", self.said)

    def test_input_context_history_and_system_are_kept(self):
        records = [
            {"instruction": "Add.", "input": "2 2", "output": 4},
            {"instruction": "Who?", "context": "Ann ran.", "response": "Ann.", "category": "qa"},
            {"instruction": "More?", "output": "No.", "history": [["Tea?", "Yes."]]},
            {"system_prompt": "Be brief.", "question": "Tea?", "response": "Yes."},
            {"system": "Be brief.", "messages": TEA},
        ]
        brief = f"system:Be brief.{END}" + chat("Tea?", "Yes.")
        wanted = [chat("Add.\n\n2 2", "4"), chat("Who?\n\nAnn ran.", "Ann.")]
        wanted += [chat("Tea?", "Yes.") + chat("More?", "No."), brief, brief]
        self.assertEqual(self.chats(self.put("a.jsonl", records)), wanted)
        self.assertIn('1 record: the key "category" is not used (a.jsonl, line 2)', self.said)

    def test_columns_map_any_names(self):
        name = self.put("a.jsonl", [{"Frage": "Tea?", "Antwort": "Yes.", "output": "No."}])
        self.assert_refused(
            [self.put("b.jsonl", [{"Frage": "?"}])], "b.jsonl, line 1", '"Frage"', "--columns"
        )
        for columns in ("instruction=Frage,output=Antwort", "Frage=question,Antwort=answer"):
            self.assertEqual(self.chats(name, "--columns", columns), [chat("Tea?", "Yes.")])
            self.assertIn('the key "output" is not used', self.said)
        self.assertEqual(self.texts(name, "--columns", "text=Frage"), ["Tea?"])
        self.assertEqual(
            self.chats(name, "--columns", "prompt=Frage,completion=Antwort"), [f"Tea?[Yes.{END}]"]
        )
        self.assert_refused([name, "--columns", "instruction=Fage,output=Antwort"], 'no "Fage"', '"Frage"')
        self.assert_refused([name, "--columns", "q=Frage"], "neither is a name of weft's")
        self.put(name, [{"dialog": [{"who": turn["role"], "said": turn["content"]} for turn in TEA]}])
        self.assertEqual(
            self.chats(name, "--columns", "messages=dialog,role=who,content=said"), [chat("Tea?", "Yes.")]
        )

    def test_a_text_beside_alpaca_is_read_as_before_and_the_other_way_is_named(self):
        name = self.put("a.jsonl", [{"instruction": "Tea?", "output": "Yes.", "text": "Tea? Yes."}])
        self.assertEqual(self.texts(name), ["Tea? Yes."])
        self.assertIn("output=output", self.said)
        self.assertEqual(self.chats(name, "--columns", "output=output"), [chat("Tea?", "Yes.")])

    def test_answers_marked_as_bad_are_never_learnt(self):
        rude = turns("Tea?", "Go away.")
        records = [
            {"messages": TEA, "label": True},
            {"messages": rude, "label": False},
            {"prompt": "Tea?", "completion": "Go away.", "label": False},
            {"instruction": "Tea?", "output": "Go away.", "kto_tag": False},
            {"messages": rude, "weight": 0},
            {"messages": rude, "chosen": TEA, "rejected": rude},
            {"messages": TEA, "chosen": TEA, "rejected": rude},
        ]
        self.assertEqual(self.chats(self.put("a.jsonl", records)), [chat("Tea?", "Yes.")] * 2)
        self.assertIn('2 records: left out, since "label" is false (first at a.jsonl, line 2)', self.said)
        self.assertIn('the "rejected" one (a.jsonl, line 6)', self.said)

        for key, prompt in (("messages", TEA[:1]), ("prompt", "Tea?")):
            name = self.put("pairs.jsonl", [{key: prompt, "chosen": "Yes.", "rejected": "Go away."}])
            self.assert_refused([name], "preference pair", "output=chosen")
            cure = self.said.split()[-1]
            self.assertEqual(self.chats(name, "--columns", cure), [chat("Tea?", "Yes.")])

    def test_the_advice_on_each_form_of_preference_pair_works(self):
        rude = turns("Tea?", "Go away.")
        forms = [
            {"prompt": "Tea?", "chosen": TEA[1:], "rejected": rude[1:]},
            {"prompt": "Tea?", "chosen": TEA, "rejected": rude},
            {
                key: json.dumps(one)
                for key, one in (("prompt", TEA[:1]), ("chosen", TEA[1:]), ("rejected", rude[1:]))
            },
            {
                "conversations": [{"from": "human", "value": "Tea?"}],
                "chosen": {"from": "gpt", "value": "Yes."},
                "rejected": {"from": "gpt", "value": "Go away."},
            },
        ]
        for form in forms:
            self.assert_refused([self.put("a.jsonl", [form])], "preference pair")
            self.assertEqual(
                self.chats("a.jsonl", "--columns", self.said.split()[-1]), [chat("Tea?", "Yes.")]
            )
        self.assert_refused([self.put("a.jsonl", [{"chosen": "a", "rejected": "b"}])], "text=chosen")

    def test_marks_in_any_spelling(self):
        marks = [
            ("label", -1.0),
            ("weight", "0.00"),
            ("label", "FALSCH"),
            ("rejected", "TRUE"),
            ("chosen", "False"),
        ]
        records = [{"instruction": "Tea?", "output": "Go away.", key: value} for key, value in marks]
        self.assertEqual(
            self.chats(self.put("a.jsonl", [*records, {"messages": TEA}])), [chat("Tea?", "Yes.")]
        )
        records = [
            {"instruction": "a", "output": "b", "text": str(tag), "kto_tag": tag} for tag in (False, True)
        ]
        self.assertEqual(self.texts(self.put("a.jsonl", records)), ["True"])
        name = self.put("a.jsonl", [{"messages": TEA, "label": label} for label in range(3)])
        self.assertEqual(len(self.chats(name)), 2)
        self.assertIn("label=none", self.said)
        self.assertEqual(len(self.chats(name, "--columns", "label=none")), 3)

    def test_only_the_keys_of_the_shape_are_parsed(self):
        side = {"history": "[2023] moved", "labels": "[math]", "conversation": "{greeting}"}
        cast = '[{"role": "lead"}]'
        records = [
            {"messages": TEA} | side,
            {"question": "[a]", "answer": cast},
            {"question": "?", "answer": True},
        ]
        self.assertEqual(
            self.chats(self.put("a.jsonl", records)),
            [chat("Tea?", "Yes."), chat("[a]", cast), chat("?", "true")],
        )
        self.assert_refused(
            [self.put("a.jsonl", [{"prompt": str(TEA[:1]), "completion": "a"}])], "json.dumps"
        )
        self.assert_refused([self.put("a.json", '{"text":{"0":"a"}}')], 'orient="records"')

    def test_a_misspelt_column_is_refused_unless_another_source_may_have_it(self):
        name = self.put("a.jsonl", [{"instruction": "Tea?", "output": "No.", "better": "Yes."}])
        self.assert_refused([name, "--columns", "output=beter"], 'no "beter"')
        self.put("b.jsonl", [{"messages": TEA}])
        settings = ("data.chat_template=template.jinja", "data.seq_len=40", "data.columns.output=better")
        errors = self.train("data.train=[a.jsonl, b.jsonl]", "train.steps=1", *settings)
        self.assertRegex(errors, r'the column "better" is missing \(.*b.jsonl')

    def test_a_class_label_beside_a_text_is_no_mark(self):
        records = [{"text": "dull", "label": 0, "id": 1}, {"text": "fine", "label": 1, "id": 2}]
        self.assertEqual(self.texts(self.put("a.jsonl", records)), ["dull", "fine"])
        self.assertIn('2 records: the keys "label", "id" are not used (first at a.jsonl, line 1)', self.said)

    def test_pythons_json_matters_only_where_it_is_used(self):
        records = [{"text": "NaN \\ud83c 🙂", "a": float("nan"), "b": [float("-inf")], "c": "cut \ud83c"}]
        self.assertEqual(self.texts(self.put("a.jsonl", records)), [records[0]["text"]])
        self.assert_refused([self.put("a.jsonl", [{"text": "\ud83c"}])], "line 1", "surrogate")
        self.assert_refused(
            [self.put("a.jsonl", [{"messages": turns("\udc80", "a")}]), "--chat-template", "chatml"],
            "line 1",
            "surrogate",
        )
        self.assert_refused([self.put("a.jsonl", [{"text": float("nan")}])], "line 1", "null")

    def test_bad_records_are_counted_alike_on_any_number_of_ranks(self):
        good = lines_of([{"text": "x" * 1000}] * 1500).encode()
        name = self.put("a.jsonl", good + b'{"text": \n' + good + b'7\n{"body": 1}\n{"text": "\xff"}\n')
        self.assert_refused([name], "a.jsonl, line 1501", "bad_records")
        for ranks in (0, 3):
            self.assertEqual(len(self.texts(name, "--bad-records", "skip", ranks=ranks)), 3000)
            self.assertIn("4 records: skipped as bad (first at a.jsonl, line 1501: not valid JSON", self.said)

    def test_bad_records_may_come_first_or_in_an_array_but_not_alone(self):
        skip = ("--bad-records", "skip")
        self.assertEqual(
            self.chats(self.put("a.jsonl", "oops\n" + lines_of([{}, {"messages": TEA}])), *skip),
            [chat("Tea?", "Yes.")],
        )
        self.assertEqual(self.texts(self.put("a.json", '[null, "a,]", [1], {"text": "b"}]'), *skip), ["b"])
        self.assertIn("3 records: skipped", self.said)
        self.assert_refused(
            [self.put("a.jsonl", [{"body": "a"}]), *skip], "no record that can be used", '"body"'
        )

    def test_start_and_end_tokens_are_added_once(self):
        vocabulary = {"<s>": 0, "</s>": 1, "a": 2, "\n": 3}
        start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
        tokenizer = {
            "added_tokens": [
                {"id": vocabulary[name], "content": name, "special": True} for name in ("<s>", "</s>")
            ],
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [start, text],
                "special_tokens": {"<s>": {"id": "<s>", "ids": [0]}},
            },
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        }
        self.put("tok/tokenizer.json", json.dumps(tokenizer))
        self.put("tok/tokenizer_config.json", '{"eos_token": "</s>", "model_max_length": Infinity}')
        records = [{"text": text} for text in ("a", "<s>a</s>", "a</s>\n", "a</s>a")]
        self.tokenize(self.put("a.jsonl", records), self.put("b.txt", "<s>a</s>"), "--tokenizer", "tok")
        self.assertEqual(self.ids(), [0, 2, 1] * 2 + [0, 2, 1, 3] + [0, 2, 1, 2, 1] + [0, 2, 1])
        self.assertIn("2 records: the text has the start token already", self.said)
