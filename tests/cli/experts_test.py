"""Models with experts, as users meet them."""

import json
import struct

from harness import LLAMA, WeftTest

MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "router_aux_loss_coef": 0.01}


def fused(raw):
    """The safetensors file with each layer's experts stacked, as `transformers` 5 holds them."""
    (size,) = struct.unpack_from("<Q", raw)
    stored = {name: entry for name, entry in json.loads(raw[8 : 8 + size]).items() if name != "__metadata__"}
    header, data = {}, b""

    def add(name, shape, parts):
        nonlocal data
        start = len(data)
        for part in parts:
            begin, end = stored[part]["data_offsets"]
            data += raw[8 + size + begin : 8 + size + end]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}

    for name, entry in stored.items():
        if ".experts." not in name:
            add(name.replace("block_sparse_moe", "mlp"), entry["shape"], [name])
    for layer in ("model.layers.0", "model.layers.1"):
        experts = [f"{layer}.block_sparse_moe.experts.{number}" for number in range(4)]
        gates_and_ups = [f"{expert}.{part}.weight" for expert in experts for part in ("w1", "w3")]
        add(f"{layer}.mlp.experts.gate_up_proj", [4, 96, 32], gates_and_ups)
        add(f"{layer}.mlp.experts.down_proj", [4, 32, 48], [f"{expert}.w2.weight" for expert in experts])
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


class Experts(WeftTest):
    def setUp(self):
        super().setUp()
        self.write("config.json", json.dumps(MIXTRAL))

    def test_the_metrics_show_the_load_and_memory_stays_flat(self):
        self.train("parallel.ep=2", "train.steps=200", ranks=2)
        for row in self.rows():
            self.assertEqual(len(row["expert_load"]), 4)
            self.assertAlmostEqual(sum(row["expert_load"]), 1)
            self.assertTrue(1 <= row["expert_imbalance"] <= 2)
        self.assertAlmostEqual(self.column("aux_loss")[0], 2, delta=0.1)  # Uniform routing gives k.
        self.assertEqual(len(set(self.column("peak_memory_mib")[100:])), 1)

    def test_fused_experts_load_as_separate_ones_do(self):
        self.train()
        self.weft("export", "out", "model")
        separate = self.evaluate("model.from=model", "train.out=none")
        weights = self.folder / "model/model.safetensors"
        weights.write_bytes(fused(weights.read_bytes()))
        self.assertEqual(self.evaluate("model.from=model", "train.out=none"), separate)
        self.assertEqual(self.evaluate(), separate | {"step": 10})

    def test_an_expert_size_that_does_not_divide_is_refused(self):
        self.assert_one_message(self.train("parallel.ep=3", ranks=6, status=2), "4 experts; use 1 or 2")
        self.assert_one_message(self.train("parallel.ep=4", ranks=2, status=2), "2 data ranks", "use 1 or 2")
