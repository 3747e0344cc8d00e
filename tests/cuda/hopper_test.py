"""weft on simulated sm_90 GPUs."""

import json
import os
import shlex
import shutil
import subprocess

from harness import GPT2, LLAMA
from simulator import ON_GPU, SimulatedTest

HEAD_64 = LLAMA | {"hidden_size": 64, "head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
MODELS = {
    "llama": HEAD_64,
    "qwen3": HEAD_64 | {"model_type": "qwen3", "head_dim": 128},
    "gpt2": GPT2 | {"n_embd": 64, "n_head": 1, "attn_pdrop": 0},
    "mixtral": HEAD_64 | {"model_type": "mixtral", "num_local_experts": 4},
}
HOPPER_KERNELS = ("gemm_kernel", "attention_forward_kernel", "attention_backward_kernel")


def total(counts, *parts):
    return sum(count for name, count in counts.items() if all(part in name for part in parts))


class HopperTest(SimulatedTest):
    architecture = "90"

    def setUp(self):
        super().setUp()
        for name, config in MODELS.items():
            self.write(f"{name}.json", json.dumps(config))


class Kernels(HopperTest):
    def test_the_cases_pass_and_launch_every_hopper_kernel(self):
        launches = self.run_kernel_cases()["launches"]
        self.assertGreater(total(launches, "sm90"), 0)
        self.assertEqual([name for name, count in launches.items() if "sm90" in name and count == 0], [])


class Training(HopperTest):
    def test_attention_and_linear_layers_run_on_wgmma_by_default(self):
        for model, precision in (("llama", "bf16"), ("qwen3", "fp16"), ("gpt2", "bf16")):
            with self.subTest(model):
                self.train(
                    *ON_GPU,
                    f"model.config={model}.json",
                    f"train.precision={precision}",
                    f"train.out={model}",
                )
                counters = self.take_counters()
                for kernel in HOPPER_KERNELS:
                    self.assertGreater(total(counters["wgmma"], kernel), 0, kernel)
                self.assertEqual((total(counters["mma"]), counters["calls"]["cublasLtMatmul"]), (0, 0))
                self.assertEqual(total(counters["launches"], "activate"), 0)

    def test_the_heads_norms_run_rope(self):
        self.train(*ON_GPU, "model.config=qwen3.json")
        self.assertEqual(total(self.take_counters()["launches"], "rope_kernel"), 0)

    def test_small_buckets_part_no_projections_and_no_experts(self):
        for model in ("llama", "mixtral"):
            with self.subTest(model):
                gemms = []
                for mib in ("32", "0.001"):
                    out = f"train.out={model}-{mib}"
                    self.train(*ON_GPU, f"model.config={model}.json", f"parallel.bucket_mb={mib}", out)
                    launches = self.take_counters()["launches"]
                    gemms.append(total(launches, "gemm"))
                    self.assertEqual(total(launches, "activate"), 0)
                self.assertEqual(gemms[0], gemms[1])

    def test_recomputation_and_the_order_of_blocks_change_no_bit(self):
        settings = (
            *ON_GPU,
            "model.config=llama.json",
            "data.seq_len=300",
            "train.global_batch=1",
            "data.valid=train.txt",
        )
        self.train(*settings)
        self.set_variables(WEFT_GPUSIM_SEED="2")
        self.train(*settings, "train.recompute=full", "train.out=again")
        self.assertEqual(self.column("grad_norm"), self.column("grad_norm", "again"))

    def test_the_plan_predicts_the_workspaces(self):
        self.set_variables(WEFT_GPUSIM_MULTIPROCESSORS="132")
        # Attention's sums are the largest part of the first, and the parts of a split wgrad of the second.
        for model, seq_len, batch in (("qwen3", 384, 1), ("llama", 16, 128)):
            with self.subTest(model):
                shutil.rmtree(self.folder / "planned", ignore_errors=True)
                sizes = (
                    f"data.seq_len={seq_len}",
                    f"train.global_batch={batch}",
                    f"train.micro_batch={batch}",
                )
                data = ("data.train=synthetic", "data.valid=synthetic", "train.eval_windows=1")
                self.assert_planned_memory(
                    "h100",
                    f"model.config={model}.json",
                    *sizes,
                    *data,
                    "train.steps=1",
                    "train.recompute=none",
                )

    def test_newer_cards_use_the_sm_80_kernels_and_cublas(self):
        self.set_variables(WEFT_GPUSIM_ARCH="120")
        self.train(*ON_GPU, "model.config=llama.json")
        counters = self.take_counters()
        self.assertEqual(total(counters["launches"], "sm90"), 0)
        self.assertGreater(total(counters["mma"], "attention"), 0)
        self.assertGreater(counters["calls"]["cublasLtMatmul"], 0)


class Fp8(HopperTest):
    SETTINGS = (*ON_GPU, "train.precision=fp8")

    def test_fprop_and_dgrad_are_wefts_and_a_dense_wgrad_is_the_librarys_exact_one(self):
        for model, dense in (("llama", 4), ("gpt2", 4), ("mixtral", 2)):
            with self.subTest(model):
                settings = (*self.SETTINGS, f"model.config={model}.json", "train.micro_batch=1")
                self.assertNotIn("note:", self.train(*settings, f"train.out={model}"))
                counters = self.take_counters()
                launches = counters["launches"]
                # In two steps of two micro-batches, through two blocks.
                self.assertEqual(counters["calls"]["cublasLtMatmul, FP8"], 8 * dense)
                self.assertEqual(counters["calls"]["cublasLtMatmul"], 8 * dense)
                self.assertEqual(total(launches, "e4m3", "Fp32Epilogue"), 8 * (4 - dense))
                self.assertEqual(total(launches, "dequantize") + total(launches, "activate"), 0)
                # Each of a block's 4 GEMMs has an input and a gradient in a micro-batch, and a weight in a
                # step. The validation has its inputs, and new weights.
                self.assertEqual(total(launches, "::quantize_kernel"), 2 * 4 * (4 * 2 + 2 + 2))
                self.train(*settings, "train.device=cpu", f"train.out=cpu-{model}")
                # The devices sum in other orders, and so round some values to other e4m3 numbers.
                for key, limit in (("loss", 0.01), ("grad_norm", 0.05)):
                    for got, wanted in zip(
                        self.column(key, model), self.column(key, f"cpu-{model}"), strict=True
                    ):
                        self.assertAlmostEqual(got / wanted, 1, delta=limit)

    def test_the_multi_rank_tests_pass(self):
        launcher = [*shlex.split(os.environ["WEFT_MPIEXEC"]), "2"]
        suites = "--gtest_filter=Fp8.a_linear*:Fp8.layouts*"
        subprocess.run([*launcher, os.environ["WEFT_RANKS_TEST"], suites, "train.device=cuda"], check=True)

    def test_recomputation_and_a_resume_change_no_bit(self):
        settings = (*self.SETTINGS, "model.config=mixtral.json")
        self.train(*settings, "train.out=whole")
        self.train(*settings, "train.stop_after=1", "train.recompute=selective")
        self.train(*settings, "train.recompute=full")
        self.assertEqual(self.column("grad_norm"), self.column("grad_norm", "whole"))

    def test_the_plan_predicts_the_copies(self):
        self.set_variables(WEFT_GPUSIM_MULTIPROCESSORS="132")
        self.write("wide.json", json.dumps(MODELS["mixtral"] | {"intermediate_size": 512}))
        sizes = ("train.micro_batch=2", "train.recompute=none", "train.steps=1")
        self.assert_planned_memory("h100", *self.SETTINGS[1:], "model.config=wide.json", *sizes)

    def test_a_card_without_it_is_refused_and_a_newer_one_emulates_it(self):
        self.set_variables(WEFT_GPUSIM_ARCH="86")
        self.assert_one_message(self.train(*self.SETTINGS, status=2), "is sm_86", "FP8 only from sm_89")
        self.set_variables(WEFT_GPUSIM_ARCH="89")
        self.assertIn("emulates", self.train(*self.SETTINGS))
        self.assertGreater(total(self.take_counters()["launches"], "dequantize"), 0)


class SelfTest(HopperTest):
    """The simulator takes a real card's name, since weft tries its kernels only there."""

    SETTINGS = (*ON_GPU, "model.config=llama.json")

    def setUp(self):
        super().setUp()
        self.set_variables(WEFT_GPUSIM_NAME="NVIDIA H100")

    def test_a_healthy_card_passes_after_trying_every_kernel_of_the_precision(self):
        self.assertNotIn("is wrong", self.train(*self.SETTINGS, "train.steps=1", "train.precision=fp8"))
        launches = self.take_counters()["launches"]
        own = {name: count for name, count in launches.items() if "sm90" in name and "__half" not in name}
        self.assertTrue(own)
        self.assertEqual([name for name, count in own.items() if count == 0], [])

    def test_all_ranks_do_without_a_kernel_that_is_wrong_on_one(self):
        words = ("train", "run.toml", *(f"--{setting}" for setting in self.SETTINGS), "--train.gemm=cublas")
        broken = ("env", "WEFT_GPUSIM_MISCOMPILE=attention_backward", os.environ["WEFT_PROGRAM"], *words)
        forward, backward = [], []
        for steps in (1, 2):
            more = (f"--train.steps={steps}", f"--train.out={steps}")
            errors = self.weft(*words, *more, ":", "-n", "1", *broken, *more, ranks=1).stderr
            self.assertEqual(errors.count("is wrong"), 1)
            self.assertIn("warning: on rank 1, Hopper's attention backward kernel is wrong in bf16", errors)
            wgmma = self.take_counters()["wgmma"]
            forward.append(total(wgmma, "attention_forward"))
            backward.append(total(wgmma, "attention_backward"))
        self.assertGreater(forward[1], forward[0])
        self.assertEqual(backward[1], backward[0])

    def test_a_wrong_fp8_gemm_gives_way_to_cublas(self):
        self.set_variables(WEFT_GPUSIM_MISCOMPILE="e4m3")
        errors = self.train(*self.SETTINGS, "train.precision=fp8")
        self.assertEqual(errors.count("is wrong"), 1)
        self.assertIn("Hopper's FP8 GEMM kernel is wrong", errors)
        self.assertGreater(self.take_counters()["calls"]["cublasLtMatmul, FP8, fast"], 0)

    def test_a_wrong_gemm_gives_way_to_cublas(self):
        self.set_variables(WEFT_GPUSIM_MISCOMPILE="gemm")
        self.assertIn("Hopper's GEMM kernel is wrong in bf16", self.train(*self.SETTINGS))
        self.assertGreater(self.take_counters()["calls"]["cublasLtMatmul"], 0)
