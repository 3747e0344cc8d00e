"""Several simulated GPUs: the order of NCCL's calls, hangs, and the memory that communicators take."""

import json
import math
import os

from harness import LLAMA
from simulator import ON_GPU, SimulatedTest

MIXTRAL = LLAMA | {
    "model_type": "mixtral",
    "num_local_experts": 4,
    "num_hidden_layers": 4,
    "tie_word_embeddings": True,
}
LAYOUTS = (
    (2, "pp=2 schedule=zbv"),
    (2, "pp=2 schedule=zb1p chunks=2"),
    (4, "pp=4 schedule=1f1b"),
    (4, "pp=2 schedule=zbv ep=2 zero=3"),
    (4, "pp=2 chunks=2 tp=2 tp_mode=reduce_scatter"),
    (4, "sp=4 inner_ring=2 zero=2 zero_size=2"),
    (4, "sp=4 ulysses=2"),
    (4, "ep=4"),
)
SMALL = (
    "train.device=cuda",
    "train.steps=1",
    "train.global_batch=6",
    "train.micro_batch=1",
    "data.seq_len=8",
)


def keys_of(layout):
    return [f"parallel.{setting}" for setting in layout.split()]


class Order(SimulatedTest):
    def test_steps_and_validation_finish_when_each_gpu_does_one_thing_at_a_time(self):
        self.write("config.json", json.dumps(MIXTRAL))
        self.set_variables(WEFT_GPUSIM_ORDER="serial")
        self.train(*SMALL, "train.device=cpu", "train.out=cpu")
        for number, (ranks, layout) in enumerate(LAYOUTS):
            with self.subTest(layout):
                self.train(
                    *SMALL, *keys_of(layout), "train.precision=fp32", f"train.out={number}", ranks=ranks
                )
                self.assert_same_within_rounding(str(number), "cpu")


class Hangs(SimulatedTest):
    def fail_on_rank_1(self, variable, *settings):
        """Step 1 queues thousands of launches, so the hosts are held in one. Call 40 comes early in it."""
        settings = (*SMALL, "train.global_batch=64", "parallel.tp=2", "train.timeout_s=4", *settings)
        words = ("train", "run.toml", *(f"--{setting}" for setting in settings))
        second_rank = (":", "-n", "1", "env", f"{variable}=40", os.environ["WEFT_PROGRAM"], *words)
        errors = self.weft(*words, *second_rank, ranks=1, status=1).stderr
        self.assertIn("layout  ", errors)
        self.assertEqual(self.rows(), [])
        return errors

    def test_a_hang_in_step_1_ends_and_names_the_call(self):
        errors = self.fail_on_rank_1("WEFT_GPUSIM_NCCL_HANG_AT")
        self.assert_one_message(errors, "waited 4 s", "rank 0 and 1 more in ncclAllReduce of the tp group")

    def test_an_asynchronous_error_ends_the_job_without_the_timeout(self):
        errors = self.fail_on_rank_1("WEFT_GPUSIM_NCCL_FAIL_AT", "train.timeout_s=3600")
        self.assert_one_message(errors, "NCCL failed in a call of the tp group", "(on rank 1)")


class Memory(SimulatedTest):
    def test_nccl_takes_what_the_plan_allows_and_all_of_it_before_step_1(self):
        self.write("config.json", json.dumps(MIXTRAL))

        def reserve_mib(ranks, *settings):
            words = (f"--{setting}" for setting in (*SMALL[1:], *settings))
            plans = self.weft("plan", "run.toml", "--gpu=a100", f"--ranks={ranks}", "--json", *words).stdout
            return json.loads(plans)[0]["reserve_mib"]

        cases = [(*each, "adamw") for each in LAYOUTS] + [(4, "ep=2 zero=1", "muon"), (4, "tp=2", "muon")]
        for number, (ranks, layout, kind) in enumerate(cases):
            with self.subTest(layout):
                held = keys_of(f"tp=1 sp=1 pp=1 ep=1 zero=0 schedule=1f1b {layout}")
                held.append(f"optimizer.kind={kind}")
                planned_mib = reserve_mib(ranks, *held) - reserve_mib(1)
                self.take_counters()
                self.train(*SMALL, *held, f"train.out={number}", ranks=ranks)
                counters = self.take_counters_by_process()
                self.assertEqual([each["late_nccl_bytes"] for each in counters], [0] * ranks)
                taken_mib = max(each["nccl_bytes"] for each in counters) >> 20
                self.assertEqual(taken_mib, planned_mib)

    def test_a_run_that_fits_only_without_nccls_buffers_is_refused(self):
        self.set_variables(WEFT_GPUSIM_MEMORY_MIB="386")  # Two data ranks' communicator takes 384.
        settings = (
            *ON_GPU,
            "train.steps=1",
            "train.global_batch=128",
            "train.micro_batch=64",
            "train.gemm=weft",
        )
        self.train(*settings, "train.out=alone")
        self.assert_one_message(self.train(*settings, ranks=2, status=2), "would run out of memory")

    def test_going_back_from_a_damaged_checkpoint_needs_no_more_memory(self):
        self.write("config.json", json.dumps(LLAMA | {"vocab_size": 12000}))
        settings = (*ON_GPU, "train.steps=3", "checkpoint.every=1", "data.seq_len=4", "train.gemm=weft")
        self.train(*settings, "train.stop_after=2", ranks=2)
        self.set_variables(
            WEFT_GPUSIM_MEMORY_MIB=str(384 + math.ceil(self.column("peak_memory_mib")[-1]) + 1)
        )
        shard = self.folder / "out/checkpoints/step-000002/shard-00001.h5"
        data = bytearray(shard.read_bytes())
        data[len(data) // 12] ^= 1  # In the embedding.
        shard.write_bytes(data)
        errors = self.train(*settings, ranks=2)
        self.assertRegex(errors, "a piece of .* does not match its checksum; going back to step 1")
        self.assertEqual(self.steps(), [1, 2, 3])
