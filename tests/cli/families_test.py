"""What is particular to the newer families, as users meet it. The golden tests hold their arithmetic."""

import json
import math
import shutil
import struct
from array import array
from pathlib import Path

from harness import LLAMA, WeftTest

CONFIGS = Path(__file__).parent.parent / "golden/families"
EXPERTS = "model.layers.1.mlp."


def config_of(family, **changes):
    config = json.loads((CONFIGS / f"{family}.json").read_text())
    text = config.get("text_config", config)
    text |= {key: 257 for key in ("vocab_size", "vocab_size_per_layer_input") if key in text} | changes
    return config


def floats(values):
    return array("f", values).tobytes()


class FamilyTest(WeftTest):
    def use(self, family, **changes):
        self.write("config.json", json.dumps(config_of(family, **changes)))
        shutil.rmtree(self.folder / "out", ignore_errors=True)

    def load(self, model):
        """Each tensor's dtype, shape and bytes."""
        raw = (self.folder / model / "model.safetensors").read_bytes()
        (size,) = struct.unpack_from("<Q", raw)
        header, data = json.loads(raw[8 : 8 + size]), raw[8 + size :]
        header.pop("__metadata__", None)
        return {name: (x["dtype"], x["shape"], data[slice(*x["data_offsets"])]) for name, x in header.items()}

    def save(self, model, tensors, **changes):
        header, data = {}, b""
        for name, (dtype, shape, raw) in tensors.items():
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
            data += raw
        text = json.dumps(header).encode()
        folder = self.folder / model
        (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    def exported(self, run="out", model="exported", dtype="fp32"):
        shutil.rmtree(self.folder / model, ignore_errors=True)
        self.weft("export", run, model, f"--dtype={dtype}")
        return self.load(model)

    def make_model(self, family, **changes):
        self.use(family, **changes)
        self.train("train.steps=1")
        tensors = self.exported(model="model")
        shutil.rmtree(self.folder / "out")
        return tensors


class EveryFamily(FamilyTest):
    def test_lora_learns_and_its_adapter_and_merged_model_score_as_the_run_does(self):
        for family in sorted(path.stem for path in CONFIGS.glob("*.json")):
            with self.subTest(family):
                self.make_model(family)
                self.train("model.from=model", "lora.rank=2")
                run = self.column("valid_loss")[-1]
                self.assertLess(run, self.evaluate("model.from=model", "train.out=none")["valid_loss"] - 0.05)
                self.exported()
                merged = self.evaluate("model.from=exported", "train.out=none")
                self.assertAlmostEqual(merged["valid_loss"], run, delta=2e-5)
                shutil.rmtree(self.folder / "adapter", ignore_errors=True)
                self.weft("export", "out", "adapter", "--adapter", "--dtype=fp32")
                adapted = self.evaluate("model.from=model", "lora.from=adapter", "train.out=none")
                self.assertAlmostEqual(adapted["valid_loss"], run, delta=2e-5)

    def test_a_missing_setting_is_refused_by_name(self):
        for family, key, value in (
            ("gemma3_text", "use_bidirectional_attention", True),
            ("gemma2", "layer_types", ["chunked_attention"] * config_of("gemma2")["num_hidden_layers"]),
            ("gemma4_text", "global_head_dim", 1024),
            ("deepseek_v3", "scoring_func", "softmax"),
            ("deepseek_v3", "n_group", 3),
            ("deepseek_v3", "router_aux_loss_coef", 0.01),
            ("qwen3_5", "attn_output_gate", False),
            ("qwen3_5", "linear_key_head_dim", 512),
            ("glm4_moe", "quantization_config", {"quant_method": "compressed-tensors"}),
        ):
            with self.subTest(family, key=key):
                self.use(family, **{key: value})
                self.assert_one_message(self.train(status=2), key)

    def test_the_plan_counts_the_published_models_as_transformers_does(self):
        gemma = {"hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 62, "head_dim": 128}
        gemma |= {"num_attention_heads": 32, "num_key_value_heads": 16}
        for config, ranks, parameters in (
            ({"model_type": "deepseek_v3"}, 512, 671_026_404_352),
            ({"model_type": "gpt_oss"}, 64, 116_829_156_672),
            ({"model_type": "gemma3", "text_config": gemma}, 16, 27_009_346_304),
        ):
            with self.subTest(config["model_type"]):
                self.write("config.json", json.dumps(config))
                flags = f"--ranks={ranks} --gpu=h100 --json --top=1 --train.global_batch={ranks}".split()
                plans = json.loads(self.weft("plan", "run.toml", *flags).stdout)
                self.assertEqual(plans[0]["parameters"], parameters)

    def test_the_start_says_which_balance_coefficient_gpt_oss_gets(self):
        self.use("gpt_oss", router_aux_loss_coef=0.9)
        self.assertRegex(self.train("train.steps=1"), r"0\.9.*model\.override\.router_aux_loss_coef")


class Wrapped(FamilyTest):
    def test_other_towers_reach_the_export_through_a_resume_with_no_source(self):
        towers = {
            "model.vision_tower.patch.weight": ("F32", [2, 1, 3], floats([1, 2, 3, 4, 5, 6.001])),
            "model.audio_tower.input_max": ("F32", [], floats([math.inf])),
        }
        self.save("model", self.make_model("gemma4") | towers)
        self.train("model.from=model", "train.stop_after=5", "parallel.zero=3", ranks=2)
        shutil.rmtree(self.folder / "model")
        self.train("model.from=model")
        tensors = self.exported()
        self.assertEqual({name: tensors[name] for name in towers}, towers)
        config = json.loads((self.folder / "exported/config.json").read_text())
        self.assertEqual(config["vision_config"], config_of("gemma4")["vision_config"])

    def test_an_override_goes_to_the_text_config(self):
        self.use("gemma3")
        self.train("train.steps=1", "train.out=plain")
        self.train("train.steps=1", "model.override.sliding_window=3")
        self.assertNotEqual(self.column("loss"), self.column("loss", "plain"))
        self.exported()
        config = json.loads((self.folder / "exported/config.json").read_text())
        self.assertEqual(config["text_config"]["sliding_window"], 3)
        self.assertNotIn("sliding_window", config)


class RouterBias(FamilyTest):
    def setUp(self):
        super().setUp()
        self.use("deepseek_v3")

    def bias(self, run="out", dtype="fp32"):
        stored, _, raw = self.exported(run, dtype=dtype)[f"{EXPERTS}gate.e_score_correction_bias"]
        self.assertEqual(stored, "F32")
        return array("f", raw).tolist()

    def test_a_step_moves_it_against_the_load(self):
        self.train("train.steps=1", "model.router_bias_rate=0.125")
        (load,) = self.column("expert_load")
        wanted = [0.125 * ((share < 1 / 8) - (share > 1 / 8)) for share in load]
        self.assertEqual(self.bias(dtype="bf16"), wanted)
        self.assertNotEqual(wanted, [0] * 8)

    def test_it_is_the_same_on_every_layout_and_through_a_resume(self):
        rate = "model.router_bias_rate=0.0078125"
        self.train(rate, "train.out=one")
        for layout in ("ep=2", "sp=2", "pp=2", "tp=2", "zero=3"):
            with self.subTest(layout):
                self.use("deepseek_v3")
                self.train(rate, f"parallel.{layout}", "train.micro_batch=1", "train.stop_after=6", ranks=2)
                self.train(rate)
                self.assertEqual(self.bias(), self.bias("one"))

    def test_it_evens_the_load(self):
        self.train("train.steps=100", "train.out=fixed")
        self.train("train.steps=100", "model.router_bias_rate=0.01")
        self.assertEqual(self.bias("fixed"), [0] * 8)
        moved, fixed = (sum(self.column("expert_imbalance", run)[-20:]) for run in ("out", "fixed"))
        self.assertLess(moved, 0.8 * fixed)

    def test_a_model_without_one_refuses_the_rate(self):
        self.write("config.json", json.dumps(LLAMA))
        self.assert_one_message(self.train("model.router_bias_rate=0.01", status=2), "model.router_bias_rate")


class Quantized(FamilyTest):
    def decoded(self):
        self.train("model.from=model", "train.steps=1", "optimizer.lr=0", "parallel.tp=2", ranks=2)
        tensors = self.exported()
        self.assertNotIn("quantization_config", (self.folder / "exported/config.json").read_text())
        return tensors

    def test_fp8_blocks_are_scaled_and_the_last_may_be_short(self):
        plain = self.make_model("qwen3")
        name = "model.layers.0.mlp.up_proj.weight"
        rows, cols = plain[name][1]
        values = {0x38: 1, 0xC4: -3, 0x01: 1 / 512, 0x7E: 448, 0x00: 0}
        codes = bytes(list(values)[i % 5] for i in range(rows * cols))
        grid = [math.ceil(rows / 16), math.ceil(cols / 10)]
        scales = [(1 + i) / 1024 for i in range(math.prod(grid))]
        stored = plain | {
            name: ("F8_E4M3", [rows, cols], codes),
            f"{name}_scale_inv": ("F32", grid, floats(scales)),
        }

        self.save("model", stored, quantization_config={"quant_method": "fp8"})
        self.assert_one_message(self.train("model.from=model", status=2), name, "weight_block_size")
        self.save("model", stored, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 10]})
        wanted = [
            values[code] * scales[i // cols // 16 * grid[1] + i % cols // 10] for i, code in enumerate(codes)
        ]
        self.assertEqual(self.decoded(), plain | {name: ("F32", [rows, cols], floats(wanted))})

    def test_mxfp4_is_transposed_and_has_the_low_half_first(self):
        plain = self.make_model("gpt_oss", intermediate_size=32)
        name = f"{EXPERTS}experts.down_proj"
        experts, inputs, outputs = plain[name][1]
        blocks = experts * outputs
        stored = {key: tensor for key, tensor in plain.items() if key != name} | {
            f"{name}_blocks": ("U8", [experts, outputs, 1, 16], bytes([0xF1, 0x95] * 8 * blocks)),
            f"{name}_scales": ("U8", [experts, outputs, 1], bytes(120 + i % 5 for i in range(blocks))),
        }
        self.save("model", stored, quantization_config={"quant_method": "mxfp4"})
        wanted = [
            (0.5, -6, 3, -0.5)[i % 4] * 2 ** ((expert * outputs + j) % 5 - 7)
            for expert in range(experts)
            for i in range(inputs)
            for j in range(outputs)
        ]
        self.assertEqual(self.decoded(), plain | {name: ("F32", [experts, inputs, outputs], floats(wanted))})
