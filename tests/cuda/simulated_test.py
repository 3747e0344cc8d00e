"""weft on simulated sm_80 GPUs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from harness import LLAMA
from simulator import ON_GPU, SimulatedTest


class Kernels(SimulatedTest):
    def test_the_cases_pass_and_launch_every_kernel(self):
        counters = self.run_kernel_cases()
        self.assertEqual([name for name, count in counters["launches"].items() if count == 0], [])
        self.assertGreater(counters["calls"]["cublasLtMatmul"], 0)
        self.assertEqual(counters["calls"]["cublasLtMatmul, unaligned"], 0)
        for kernel in ("gemm", "attention"):
            self.assertTrue(any(count and kernel in name for name, count in counters["mma"].items()), kernel)


class Accesses(SimulatedTest):
    def test_inner_loops_have_no_bank_conflicts_and_no_uncoalesced_accesses(self):
        self.set_variables(WEFT_GPUSIM_PROFILE=str(self.folder / "profile"))
        subprocess.run([os.environ["WEFT_KERNELS_TEST"], "--gtest_filter=*AlignedShapes*"], check=True)
        (report,) = (self.folder / "profile").iterdir()
        profiles = {each["kernel"]: each for each in map(json.loads, report.read_text().splitlines())}
        names = [name for name in self.take_counters()["launches"] if "gemm" in name or "attention" in name]
        self.assertTrue(names)
        for name in names:
            with self.subTest(name):
                profile = profiles[name]
                self.assertGreater(profile["inner_loop_read_bytes"], 0)
                self.assertEqual([each for each in profile["findings"] if each["inner_loop"]], [])
                # Results go out 16 bytes a lane, which fills at least half of each sector.
                self.assertLessEqual(profile["written_sector_bytes"], 2 * profile["written_bytes"])
                if "gemm_tensor" in name and profile["registers"]:
                    # The plan counts on two blocks of 128 among an A100 multiprocessor's 2,048 threads.
                    self.assertEqual(profile["occupancy"], 2 * 128 / 2048)

    def test_the_passes_between_gemms_have_no_bank_conflicts_and_transpose_in_whole_sectors(self):
        self.set_variables(WEFT_GPUSIM_ARCH="90", WEFT_GPUSIM_PROFILE=str(self.folder / "profile"))
        sizes = {"hidden_size": 256, "head_dim": 64, "moe_intermediate_size": 128, "vocab_size": 512}
        experts = {
            "model_type": "qwen3_moe",
            "num_hidden_layers": 1,
            "num_experts": 8,
            "num_experts_per_tok": 2,
        }
        self.write("config.json", json.dumps(LLAMA | sizes | experts))
        self.train(*ON_GPU, "train.precision=fp8", "train.steps=1", "data.seq_len=64")
        (report,) = (self.folder / "profile").iterdir()
        profiles = list(map(json.loads, report.read_text().splitlines()))
        for kernel in ("quantize", "::norm_kernel", "cross_entropy", "sort_"):
            conflicts = [each["bank_conflicts"] for each in profiles if kernel in each["kernel"]]
            self.assertEqual(set(conflicts), {0}, kernel)
        (cast,) = (each for each in profiles if "::quantize_kernel" in each["kernel"])
        self.assertEqual(cast["written_sector_bytes"], cast["written_bytes"])


class Transports(SimulatedTest):
    def nccl_calls_of_the_multi_rank_tests(self):
        launcher = [*shlex.split(os.environ["WEFT_MPIEXEC"]), "2"]
        suites = "--gtest_filter=Groups.*:DataParallel.every*:DataParallel.a_rank*"
        subprocess.run([*launcher, os.environ["WEFT_RANKS_TEST"], suites, "train.device=cuda"], check=True)
        calls = self.take_counters()["calls"]
        names = ("ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclSend", "ncclRecv")
        return [calls[name] for name in names]

    def test_ranks_with_their_own_gpus_use_nccl(self):
        self.assertNotIn(0, self.nccl_calls_of_the_multi_rank_tests())

    def test_ranks_that_share_a_gpu_stage_through_the_host(self):
        self.set_variables(WEFT_GPUSIM_GPUS="1")
        self.assertEqual(sum(self.nccl_calls_of_the_multi_rank_tests()), 0)

    def test_ranks_that_share_a_gpu_use_nccl_if_it_takes_them_for_different_hosts(self):
        self.set_variables(WEFT_GPUSIM_GPUS="1")
        words = ("train", "run.toml", *(f"--{setting}" for setting in ON_GPU))
        second_rank = (":", "-n", "1", "env", "NCCL_HOSTID=other", os.environ["WEFT_PROGRAM"], *words)
        self.weft(*words, *second_rank, ranks=1)
        self.assertGreater(self.take_counters()["calls"]["ncclAllReduce"], 0)


class Training(SimulatedTest):
    def test_fresh_weights_and_dropout_are_those_of_the_cpu(self):
        self.train(*ON_GPU, "model.config=gpt2.json", "train.precision=fp32", "train.gemm=weft")
        self.assertEqual(self.take_counters()["calls"]["cublasLtMatmul"], 0)
        self.train(*ON_GPU, "model.config=gpt2.json", "train.device=cpu", "train.out=cpu")
        self.assert_same_within_rounding("out", "cpu")

    def test_an_odd_vocabulary_gives_cublas_no_unaligned_size(self):
        self.train(*ON_GPU, "model.config=gpt2.json")
        calls = self.take_counters()["calls"]
        self.assertGreater(calls["cublasLtMatmul"], 0)
        self.assertEqual(calls["cublasLtMatmul, unaligned"], 0)

    def test_a_sample_is_that_of_the_cpu(self):
        experts = {"model_type": "mixtral", "num_local_experts": 4, "sliding_window": 3}
        self.write("config.json", json.dumps(LLAMA | experts))
        self.train()
        words = ("generate", "out", "--prompt=the q", "--max-tokens=7", "--temperature=0.3")
        self.assertEqual(self.weft(*words, "--device=cuda").stdout, self.weft(*words, "--device=cpu").stdout)

    def test_the_order_in_which_streams_run_changes_no_bit(self):
        for order in ("late", "eager", "random", "serial"):
            self.set_variables(WEFT_GPUSIM_ORDER=order)
            self.train(*ON_GPU, f"train.out=pp-{order}", "parallel.pp=2", "monitor.trace=true", ranks=2)
            self.assertEqual(self.column("grad_norm", f"pp-{order}"), self.column("grad_norm", "pp-late"))
            self.train(*ON_GPU, f"train.out={order}", ranks=2)
            self.assertEqual(self.column("grad_norm", order), self.column("grad_norm", "late"))

    def test_a_further_step_adds_one_host_wait_and_no_allocation(self):
        counters = []
        for steps in (2, 5):
            self.train(*ON_GPU, f"train.steps={steps}", f"train.out={steps}", "checkpoint.enabled=false")
            counters.append(self.take_counters())
        self.assertEqual(counters[1]["host_waits"] - counters[0]["host_waits"], 3)
        self.assertEqual(len(set(self.column("peak_memory_mib", "5"))), 1)

    def test_a_step_queues_no_more_than_the_manual_says(self):
        script = Path(__file__).resolve().parents[2] / "benchmarks/gpu_counts.py"
        table = subprocess.check_output(
            [sys.executable, script, "--weft", os.environ["WEFT_PROGRAM"]], text=True
        )
        rows = {cells[0]: cells[1:] for cells in (line[2:-2].split(" | ") for line in table.splitlines())}
        self.assertNotIn("other", rows)
        self.assertEqual(rows["Host waits"], ["1", "1", "1"])
        self.assertLess(
            int(rows["All but GEMMs, attention and the update"][0].split()[0].replace(",", "")), 17000
        )
        most = {"Launches of weft's kernels": (65, 86, 91), "Fills": (5, 5, 5), "Copies": (9, 11, 14)}
        for name, limits in most.items():
            for count, limit in zip(rows[name], limits, strict=True):
                self.assertIn(int(count), range(1, limit + 1), name)

    def test_the_plan_predicts_the_memory_on_a_gpu(self):
        self.write("config.json", json.dumps(LLAMA | {"vocab_size": 12000}))
        settings = (*ON_GPU[1:], "train.micro_batch=2", "train.recompute=none", "train.steps=1")
        self.assert_planned_memory("a100", *settings)

    def test_the_plan_predicts_the_memory_with_offload(self):
        self.write("config.json", json.dumps(LLAMA | {"vocab_size": 40000}))
        settings = (
            *ON_GPU[1:],
            "train.micro_batch=2",
            "train.recompute=none",
            "train.steps=1",
            "data.seq_len=4",
        )
        self.assert_planned_memory("a100", *settings, "optimizer.offload=true")

    def test_offload_gives_the_same_run_and_layer_norms(self):
        settings = (*ON_GPU, "train.precision=fp32", "monitor.detail_every=1", "train.freeze=*embed*")
        self.train(*settings, "optimizer.offload=true", "checkpoint.every=1")
        self.train(*settings, "train.out=plain")
        self.assert_same_within_rounding("out", "plain")
        got, want = (self.column("layer_weight_norms", run)[-1] for run in ("out", "plain"))
        for layer, norm in want.items():
            self.assertAlmostEqual(got[layer], norm, delta=1e-4)

    def test_a_run_too_large_for_the_card_is_refused_with_the_largest_user_and_its_cure(self):
        self.set_variables(WEFT_GPUSIM_MEMORY_MIB="4")
        errors = self.train(*ON_GPU, "train.global_batch=512", status=2)
        self.assert_one_message(errors, "out of memory", "activations: ", "train.micro_batch")


class Experts(SimulatedTest):
    def count_step(self, experts, *settings, ranks=0):
        """What a second step, of two micro-batches through two blocks, adds on one rank."""
        self.write("config.json", json.dumps(LLAMA | {"model_type": "mixtral", "num_local_experts": experts}))
        counts = []
        for steps in (1, 2):
            sizes = (f"train.steps={steps}", f"train.global_batch={2 * max(1, ranks)}", "train.micro_batch=1")
            self.train(*ON_GPU, *sizes, *settings, "checkpoint.enabled=false", ranks=ranks)
            shutil.rmtree(self.folder / "out")
            counters = self.take_counters()
            counts.append(counters["launches"] + Counter({"host waits": counters["host_waits"]}))
        return {name: count // max(1, ranks) for name, count in (counts[1] - counts[0]).items()}

    def test_one_rank_waits_once_and_launches_no_more_for_more_experts(self):
        few = self.count_step(8)
        self.assertEqual(few["host waits"], 1)
        self.assertEqual(self.count_step(64, "parallel.bucket_mb=0.001"), few)
        for kernel, launches in (("adamw", 1), ("squares", 1), ("gemm_group", 2 * 2 * 6)):
            self.assertEqual(sum(count for name, count in few.items() if kernel in name), launches, kernel)

    def test_expert_ranks_wait_once_for_each_routing_and_not_again_when_they_recompute_it(self):
        counts = self.count_step(4, "parallel.ep=2", "train.recompute=full", ranks=2)
        self.assertEqual(counts["host waits"], 1 + 2 * 2)


class DeviceChoice(SimulatedTest):
    def test_auto_takes_a_gpu_for_each_local_rank_and_bf16(self):
        errors = self.train(*ON_GPU, "train.device=auto", ranks=2)
        self.assertIn("rank 1 (local rank 1) uses cuda:1", errors)
        self.assertIn("bf16 on cuda:0", errors)

    def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_refused(self):
        self.set_variables(WEFT_GPUSIM_GPUS="0")
        self.assert_one_message(self.train(*ON_GPU, status=2), 'train.device is "cuda", but')
        self.assertIn("fp32 on cpu", self.train(*ON_GPU, "train.device=auto"))

    def test_a_card_that_cannot_load_the_kernels_is_bad_input(self):
        self.set_variables(WEFT_GPUSIM_REFUSE_CODE="1")
        self.assert_one_message(self.train(*ON_GPU, status=2), "no code that", "sm_80 in WEFT_CUDA_TARGETS")

    def test_a_gpu_that_slurm_granted_must_open(self):
        self.set_variables(WEFT_GPUSIM_GPUS="0", SLURM_STEP_GPUS="0")
        self.assert_one_message(self.train("train.device=auto", status=2), "Slurm granted GPUs")

    def test_ranks_must_agree(self):
        words = ("train", "run.toml", "--train.device=auto")
        second_rank = (":", "-n", "1", "env", "WEFT_GPUSIM_GPUS=0", os.environ["WEFT_PROGRAM"], *words)
        errors = self.weft(*words, *second_rank, ranks=1, status=2).stderr
        self.assert_one_message(errors, "1 of the 2 ranks has a GPU")
