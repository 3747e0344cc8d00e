"""What weft makes of its launcher's binding, its control group and the card that it plans for."""

import json
import os
import re
import shlex
import subprocess
import unittest
from pathlib import Path

from harness import RUN_FILE, TIME_LIMIT_SECONDS, Row, WeftTest, launcher_version

MPIEXEC = shlex.split(os.environ["WEFT_MPIEXEC"])[0]


class SiteTest(WeftTest):
    def run_behind(self, prefix: list[str], *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*prefix, os.environ["WEFT_PROGRAM"], *words],
            cwd=self.folder,
            env=os.environ | {"WEFT_CACHE_DIR": str(self.folder / "cache")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )


class BindingTest(SiteTest):
    def setUp(self) -> None:
        super().setUp()
        self.write("run.toml", RUN_FILE.replace("threads = 1\n", ""))
        self.runs = 0
        self.cores = self.threads()
        if self.cores < 2:
            self.skipTest("with one core, every binding is the same")

    def threads(self, *prefix: str) -> int:
        self.runs += 1
        words = ("--train.steps=1", f"--train.out=out{self.runs}")
        result = self.run_behind(list(prefix), "train", "run.toml", *words)
        self.assertEqual(result.returncode, 0, result.stderr)
        return int(re.findall(r"(\d+) threads?", result.stderr)[0])

    def test_by_default_a_lone_rank_gets_all_cores(self) -> None:
        self.assertEqual(self.threads(MPIEXEC, "-n", "1"), self.cores)

    def test_a_chosen_binding_stays_even_behind_a_wrapper(self) -> None:
        bound = (MPIEXEC, "--bind-to", "core", "-n", "1")
        self.assertEqual(self.threads(*bound), 1)
        self.assertEqual(self.threads(*bound, "sh", "-c", '"$0" "$@"; exit'), 1)

    def test_a_binding_in_the_parameters_of_open_mpi_5_stays(self) -> None:
        if "(Open MPI) 5" not in launcher_version():
            self.skipTest("it needs Open MPI 5")
        name = "hwloc_default_binding_policy"
        self.assertEqual(self.threads(MPIEXEC, "--prtemca", name, "core", "-n", "1"), 1)
        self.assertEqual(self.threads("env", f"PRTE_MCA_{name}=core", MPIEXEC, "-n", "1"), 1)


class ControlGroupTest(SiteTest):
    def test_auto_plans_within_the_memory_limit_of_the_job(self) -> None:
        # As under Slurm's --mem: the limit is on a group above the task's.
        self.write("cgroup", "0::/job/step/task\n")
        (self.folder / "groups/job/step/task").mkdir(parents=True)
        self.write("groups/job/step/task/memory.max", "max\n")
        mounts = "mount --bind groups /sys/fs/cgroup && mount --bind cgroup /proc/$$/cgroup"
        confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts} && exec "$0" "$@"']
        if self.run_behind(confined, "--version").returncode != 0:
            self.skipTest("this machine allows no private mounts")
        for mib, status in ((48, 2), (512, 0)):
            self.write("groups/job/memory.max", f"{mib << 20}\n")
            result = self.run_behind(confined, "train", "run.toml", "--parallel.auto=true", "--train.steps=1")
            self.assertEqual(result.returncode, status, result.stderr)
            if status != 0:
                self.assert_one_message(result.stderr, "no layout is predicted to fit", "48")


class CardTest(WeftTest):
    def plan(self, *words: str) -> tuple[Row, str]:
        held = ("--parallel.tp=2", "--parallel.tp_mode=all_reduce", "--train.precision=bf16")
        result = self.weft("plan", "run.toml", "--ranks=2", "--json", *held, *words)
        return json.loads(result.stdout)[0], result.stderr

    def plan_from_bench(self, card: str, *words: str) -> tuple[float, str]:
        """The seconds in tensor parallelism's collectives, after a benchmark on one rank."""
        kernels = [
            {"kernel": "linear", "shape": "m=4096 n=4096 k=4096", "flops": 1e11, "seconds": 1e-3},
            {"kernel": "attention", "shape": "1x4096", "flops": 1e11, "seconds": 1e-3},
            {"kernel": "AdamW", "bytes": 1e9, "seconds": 1e-3},
        ]
        device = f"cuda:0 ({card}, sm_90, 79.1 GiB)"
        bench = {"device": device, "precision": "bf16", "ranks": 1, "kernels": kernels, "collectives": []}
        self.write("bench.json", json.dumps(bench))
        plan, errors = self.plan("--bench=bench.json", '--constants={"lockstep_loss": 0}', *words)
        return plan["seconds"]["tp"], errors

    def test_only_a_card_that_is_known_to_have_nvlink_gets_it(self) -> None:
        for card, link, warns in (
            ("NVIDIA H100 80GB HBM3", 450, False),
            ("NVIDIA H100 PCIe", 64, False),
            ("NVIDIA GeForce RTX 4090", 32, False),
            ("NVIDIA GB200", 900, False),
            ("NVIDIA H100 (next)", 32, True),
        ):
            with self.subTest(card):
                seconds, errors = self.plan_from_bench(card)
                self.assertEqual(seconds, self.plan_from_bench(card, f"--link-gbs={link}")[0])
                self.assertLess(seconds, self.plan_from_bench(card, f"--link-gbs={link / 2}")[0])
                self.assertEqual(f"warning: weft has no data sheet for the {card}," in errors, warns, errors)

    def test_the_manual_lists_every_card_with_the_figures_that_plans_use(self) -> None:
        manual = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text().replace(",", "")
        rows = re.findall(r"^\| `(\S+)` \| ([\d.]+) \|.*\| ([\d.]+) \| [\d.]+ \| (\d+) \|$", manual, re.M)
        refusal = self.weft("plan", "run.toml", "--ranks=1", "--gpu=none", status=2).stderr
        self.assertIn(f"use {', '.join(row[0] for row in rows)} or cpu", refusal)
        for name, gib, link, node in rows:
            text = self.weft("plan", "run.toml", "--ranks=1", f"--gpu={name}").stdout
            found = re.findall(r"with ([\d.]+) GiB each, (\d+) to a node", text)[0]
            self.assertAlmostEqual(float(found[0]), float(gib), delta=0.5, msg=name)
            self.assertEqual(found[1], node)
            self.assertEqual(
                self.plan(f"--gpu={name}")[0]["seconds"],
                self.plan(f"--gpu={name}", f"--link-gbs={link}")[0]["seconds"],
            )


if __name__ == "__main__":
    unittest.main()
