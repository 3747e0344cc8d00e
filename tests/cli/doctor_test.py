"""weft doctor and weft bench, on the CPU."""

import json
import os
import re
import shlex
from unittest import mock

from harness import WeftTest

COLLECTIVES = ["all_reduce", "reduce_scatter", "all_gather", "exchange"]
ONE_KERNEL = ("doctor", "--device", "cpu", "--kernel", "rotary")


def verdicts(output: str, word: str) -> dict[str, str]:
    """The detail of each check that got this verdict."""
    return dict(re.findall(rf"^{word} +(\S+) +(.*)$", output, re.MULTILINE))


class Doctor(WeftTest):
    def test_describes_the_machine_and_checks_every_kernel(self) -> None:
        output = self.weft("doctor", "--device", "cpu", "--quick").stdout
        for fact in (r"CPU +\S", r"GPU +\S", r"MPI .*\d", r"NCCL +\S", r"HDF5 +\d+\.\d+", "Device +cpu"):
            self.assertRegex(output, f"(?m)^{fact}")
        passed = verdicts(output, "ok")
        self.assertLessEqual({"HDF5", "zero", "matmul", "attention_backward", "adamw"}, set(passed))
        self.assertEqual(passed["matmul"], "4 cases")
        self.assertEqual(list(verdicts(output, "skip")), ["collectives"])
        self.assertIn(f"All {len(passed)} checks passed", output)

    def test_three_ranks_try_each_collective_and_report_once(self) -> None:
        output = self.weft(*ONE_KERNEL, ranks=3).stdout
        self.assertEqual(list(verdicts(output, "ok")), ["HDF5", "rotary", *COLLECTIVES])
        self.assertEqual(output.count("checks passed"), 1)

    def test_a_failure_names_its_ranks_and_the_other_checks_go_on(self) -> None:
        # The launcher's colon starts two further ranks, whose folder for temporary files is missing.
        broken = ("env", f"TMPDIR={self.folder}/missing", os.environ["WEFT_PROGRAM"], *ONE_KERNEL)
        output = self.weft(*ONE_KERNEL, ":", "-n", "2", *broken, ranks=1, status=1).stdout
        self.assertRegex(verdicts(output, "FAIL")["HDF5"], "^ranks 1-2: .*/missing: No such file")
        self.assertEqual(list(verdicts(output, "ok")), ["rotary", *COLLECTIVES])
        self.assertIn("1 of 6 checks failed", output)

    def test_leaves_no_file_behind(self) -> None:
        (self.folder / "tmp").mkdir()
        with mock.patch.dict(os.environ, TMPDIR=str(self.folder / "tmp")):
            self.weft(*ONE_KERNEL)
        self.assertEqual(list((self.folder / "tmp").iterdir()), [])

    def test_unknown_names_are_refused_with_those_that_work(self) -> None:
        for words, cure in (
            ("doctor --kernel gemm", "matmul"),
            ("doctor --device tpu", "cuda"),
            ("bench --precision fp4", "bf16"),
        ):
            with self.subTest(words):
                self.assert_one_message(self.weft(*shlex.split(words), status=2).stderr, cure)


class Bench(WeftTest):
    def test_counts_the_work_of_each_call(self) -> None:
        words = ("bench", "--device", "cpu", "--precision", "bf16", "--small", "--json")
        result = json.loads(self.weft(*words, ranks=4).stdout)
        kernels = {row["kernel"]: row for row in result["kernels"]}
        self.assertEqual(kernels["linear weight gradient"]["shape"], "m=128 n=64 k=128")
        self.assertEqual(kernels["linear weight gradient"]["flops"], 2 * 128 * 64 * 128)
        self.assertEqual(kernels["attention forward"]["flops"], 4 * 128 * 128 * 2 * 64 / 2)
        self.assertEqual(kernels["AdamW"]["bytes"], 8192 * (4 * 4 + 3 * 4 + 2))
        self.assertEqual(
            {row["call"]: row["bus_bytes"] / row["bytes"] for row in result["collectives"]},
            {"all_reduce": 1.5, "reduce_scatter": 0.75, "all_gather": 0.75, "exchange": 1},
        )
        self.assertEqual((result["simulated"], result["gemm_table_rows"]), (False, []))

    def test_says_where_the_peak_comes_from(self) -> None:
        output = self.weft("bench", "--device", "cpu", "--small").stdout
        self.assertRegex(output, r"Peak GFLOP/s: [\d.]+; GB/s: unknown \(measured")
        self.assertRegex(output, r"\| linear forward .* \d+% +\|\n")
        self.assertRegex(output, r"\| AdamW .* unknown \|\n")
