"""Predicted memory against real runs, and the check before step 1."""

import json
import os
import subprocess

from harness import GPT2, LLAMA, TIME_LIMIT_SECONDS, WeftTest

MODELS = {
    "llama": LLAMA | {"hidden_size": 64, "intermediate_size": 176, "num_hidden_layers": 4},
    "gpt2": GPT2 | {"n_embd": 48, "n_layer": 5, "n_positions": 64},
    "qwen3": LLAMA
    | {"model_type": "qwen3", "head_dim": 16, "num_hidden_layers": 4, "tie_word_embeddings": True},
    "mixtral": LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "router_aux_loss_coef": 0.01},
}
DEFAULTS = {
    "data.seq_len": 64,
    "train.steps": 3,
    "train.eval_every": 1,
    "train.global_batch": 8,
    "train.micro_batch": 2,
    "train.precision": "fp32",
    "train.recompute": "none",
    "checkpoint.enabled": "false",
    "parallel.tp": 1,
    "parallel.tp_mode": "all_reduce",
    "parallel.sp": 1,
    "parallel.pp": 1,
    "parallel.schedule": "1f1b",
    "parallel.chunks": 1,
    "parallel.ulysses": 1,
    "parallel.ep": 1,
    "parallel.zero": 0,
}
LAYOUTS = [
    ("llama", 1, ""),
    ("gpt2", 1, "precision=bf16 recompute=full global_batch=7 micro_batch=3"),
    ("llama", 1, "global_batch=160 micro_batch=1"),
    ("llama", 2, "zero=1 precision=fp16"),
    ("gpt2", 3, "zero=2 bucket_mb=0.02 recompute=selective"),
    ("qwen3", 4, "zero=3 zero_size=2 precision=bf16"),
    ("llama", 2, "tp=2 overlap=false"),
    ("llama", 4, "tp=4 tp_mode=reduce_scatter precision=bf16 recompute=selective"),
    ("gpt2", 2, "tp=2 tp_plan=column"),
    ("llama", 2, "sp=2 precision=bf16 zero=3 steps=1"),
    ("gpt2", 4, "sp=4 inner_ring=2 recompute=full seq_len=61"),
    ("llama", 2, "pp=2 schedule=afab global_batch=128 micro_batch=1"),
    ("gpt2", 4, "pp=4 micro_batch=1 precision=fp16"),
    ("qwen3", 4, "pp=2 chunks=2 zero=2 micro_batch=1"),
    ("llama", 3, "pp=3 schedule=zb1p recompute=full micro_batch=1"),
    ("gpt2", 4, "pp=2 schedule=zbv chunks=2 zero=3 precision=bf16"),
    ("qwen3", 8, "tp=2 tp_mode=reduce_scatter sp=2 pp=2 zero=1"),
    ("mixtral", 2, "tp=2 recompute=selective"),
    ("mixtral", 2, "ep=2 zero=1 precision=bf16"),
    ("mixtral", 4, "ep=2 pp=2 zero=3"),
    ("llama", 4, "sp=4 ulysses=2"),
    ("gpt2", 2, "train.exact=true zero=2 micro_batch=3"),
    ("llama", 4, "train.exact=true tp=4 precision=bf16"),
    ("llama", 2, "zero=3 precision=fp8"),
    ("gpt2", 2, "pp=2 schedule=zb1p recompute=selective precision=fp8"),
    ("mixtral", 2, "ep=2 precision=fp8"),
    ("llama", 1, "lora.rank=4 precision=bf16 recompute=full"),
    ("gpt2", 2, "lora.rank=4 lora.dropout=0.1 model.quantize=nf4 zero=3"),
    ("llama", 2, "train.freeze=*.layers.[01].*,*embed* pp=2"),
    ("mixtral", 4, "optimizer.kind=muon tp=2 zero=1 train.z_loss=0.1"),
]


def settings_of(model, words=""):
    """The defaults, changed by words such as "tp=2"."""
    sections = {key.split(".")[1]: key for key in DEFAULTS}
    given = dict(word.split("=") for word in words.split())
    changes = {
        sections.get(name, name if "." in name else f"parallel.{name}"): value
        for name, value in given.items()
    }
    return [f"model.config={model}.json", *(f"{key}={value}" for key, value in (DEFAULTS | changes).items())]


class PlanMemory(WeftTest):
    def setUp(self):
        super().setUp()
        for name, config in MODELS.items():
            self.write(f"{name}.json", json.dumps(config))

    def plan(self, settings, ranks):
        words = ["--gpu=cpu", f"--ranks={ranks}", "--json", *(f"--{setting}" for setting in settings)]
        (only,) = json.loads(self.weft("plan", "run.toml", *words).stdout)
        return only

    def peak_mib(self, settings, ranks, out):
        self.train(*settings, f"train.out={out}", ranks=ranks if ranks > 1 else 0)
        return self.column("peak_memory_mib", out)[-1]

    def resident_mib(self, settings, out):
        """The most that a run on one rank had in RAM."""
        words = [f"--{setting}" for setting in (*settings, f"train.out={out}")]
        command = [
            "timeout",
            str(TIME_LIMIT_SECONDS),
            os.environ["WEFT_PROGRAM"],
            "train",
            "run.toml",
            *words,
        ]
        environment = os.environ | {"WEFT_CACHE_DIR": str(self.folder / "cache")}
        with subprocess.Popen(
            command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        self.assertEqual(status, 0)
        return usage.ru_maxrss / 1024

    def test_the_prediction_is_within_3_percent_on_mixed_layouts(self):
        for number, (model, ranks, words) in enumerate(LAYOUTS):
            with self.subTest(model=model, ranks=ranks, layout=words):
                settings = settings_of(model, words)
                predicted = self.plan(settings, ranks)["peak_memory_mib"]
                real = self.peak_mib(settings, ranks, f"run{number}")
                print(f"{model} on {ranks}, {words}: predicted {predicted:.3f} MiB, real {real:.3f}")
                self.assertAlmostEqual(predicted / real, 1, delta=0.03)

    def test_no_small_tensor_pins_the_room_of_a_slice_of_logits(self):
        sizes = {"vocab_size": 151936, "hidden_size": 96, "intermediate_size": 289, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 6}
        self.write("wide.json", json.dumps(LLAMA | sizes | heads | {"tie_word_embeddings": True}))
        plan = self.plan(settings_of("wide", "sp=2 zero=1 seq_len=128 global_batch=64 micro_batch=4"), 4)
        # A slice is half of what is in use.
        self.assertLess(plan["peak_memory_mib"], 1.05 * sum(plan["memory_mib"].values()))

    def test_skewed_routing_reaches_the_worst_case(self):
        # One token over and over goes to the same expert, so one of the ranks gets every row.
        self.write("same.txt", "a" * 4000)
        self.write(
            "mixtral.json",
            json.dumps(MODELS["mixtral"] | {"num_experts_per_tok": 1, "intermediate_size": 256}),
        )
        settings = [
            *settings_of("mixtral", "ep=4 schedule=zb1p micro_batch=4 global_batch=16"),
            "data.train=same.txt",
        ]
        plan = self.plan(settings, 4)
        real = self.peak_mib(settings, 4, "out")
        self.assertGreater(min(self.column("expert_imbalance")), 3)
        self.assertGreater(real, 1.03 * plan["peak_memory_mib"])
        self.assertAlmostEqual(plan["worst_case_memory_mib"] / real, 1, delta=0.03)

    def test_the_prediction_accounts_for_the_growth_of_resident_memory(self):
        if "ASAN_OPTIONS" in os.environ:
            self.skipTest("the sanitizer's own memory is resident too")
        self.write(
            "large.json", json.dumps(MODELS["llama"] | {"hidden_size": 512, "intermediate_size": 2048})
        )
        small, large = (
            settings_of(model, "steps=2 global_batch=4 micro_batch=4") for model in ("llama", "large")
        )
        predicted = self.plan(large, 1)["peak_memory_mib"] - self.plan(small, 1)["peak_memory_mib"]
        real = self.resident_mib(large, "large") - self.resident_mib(small, "small")
        print(f"resident memory grew by {real:.1f} MiB, and the prediction by {predicted:.1f}")
        self.assertAlmostEqual(predicted / real, 1, delta=0.1)

    def test_a_run_that_cannot_fit_is_refused_before_it_writes_anything(self):
        self.write(
            "vast.json",
            json.dumps(LLAMA | {"hidden_size": 1 << 16, "head_dim": 8, "intermediate_size": 1 << 22}),
        )
        errors = self.train("model.config=vast.json", ranks=2, status=2)
        self.assert_one_message(
            errors, "the 2 ranks on", "predicted to need", "optimizer state: ", "parallel.zero=1"
        )
        self.assertFalse((self.folder / "out").exists())

    def test_the_refusal_puts_the_largest_user_first(self):
        self.write("wide.json", json.dumps(LLAMA | {"intermediate_size": 1 << 16}))
        batch = ("train.global_batch=4000000", "train.micro_batch=4000000")
        errors = self.train("model.config=wide.json", *batch, status=2)
        self.assertRegex(errors, r"On rank 0:\n  activations: .*train\.micro_batch")
