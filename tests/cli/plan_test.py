"""weft plan, and parallel.auto."""

import itertools
import json
import shlex
import subprocess
import tomllib
import unittest

from harness import LLAMA, RUN_FILE, Row, WeftTest

LLAMA_405B = LLAMA | {
    "vocab_size": 128256,
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_hidden_layers": 126,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
}
LLAMA_8B = LLAMA_405B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
H100 = ("--gpu=h100", "--data.seq_len=8192")
H100_MIB = 81000
STALE_LAYOUT = '[parallel]\ntp = 4\ntp_plan = "row"\nzero_size = 5\ninner_ring = 7\nstage_layers = [1, 1]\n'


def words_of(plan: Row) -> list[str]:
    return [f"{key}={value}" for key, value in plan["settings"].items()]


class PlanTest(WeftTest):
    def plans(self, ranks: int, *words: str) -> list[Row]:
        return json.loads(self.weft("plan", "run.toml", f"--ranks={ranks}", "--json", *words).stdout)

    def refusal(self, *words: str) -> str:
        return self.weft("plan", "run.toml", *words, status=2).stderr

    def test_every_plan_trains_as_given_whatever_the_file_says(self) -> None:
        self.write("config.json", json.dumps(MIXTRAL))
        self.write("run.toml", RUN_FILE + STALE_LAYOUT)
        plans = self.plans(2)
        self.assertEqual(len(plans), 5)  # dp, ep, tp, sp and pp.
        speeds = [plan["tokens_per_s"] for plan in plans]
        self.assertEqual(speeds, sorted(speeds, reverse=True))  # So small a model has no ties to break.
        for number, plan in enumerate(plans):
            self.assertEqual(plan["assumed_routing"], "even")
            self.train(*words_of(plan), "train.steps=1", f"train.out=out{number}", ranks=2)

    def test_keys_on_the_command_line_are_held(self) -> None:
        held = {"parallel.pp": 2, "parallel.schedule": "afab", "parallel.zero": 2, "train.recompute": "full"}
        for plan in self.plans(8, *(f"--{key}={value}" for key, value in held.items())):
            self.assertEqual(plan["settings"] | held, plan["settings"])
        self.assert_one_message(self.refusal("--ranks=4", "--parallel.tp=3"), "parallel.tp is 3", "1, 2 or 4")

    def test_the_bubble_follows_the_schedule(self) -> None:
        self.write("config.json", json.dumps(LLAMA_8B | {"vocab_size": 8}))  # So the stages are equal.
        held = (
            *H100,
            "--train.global_batch=64",
            "--train.micro_batch=1",
            "--parallel.pp=4",
            "--memory-gib=999",
        )

        def bubble(schedule: str, chunks: int) -> float:
            words = (f"--parallel.schedule={schedule}", f"--parallel.chunks={chunks}")
            return self.plans(4, *held, *words)[0]["bubble"]

        self.assertAlmostEqual(bubble("afab", 1), 3 / 64, delta=0.003)
        self.assertAlmostEqual(bubble("1f1b", 2), 3 / 128, delta=0.003)
        self.assertLess(bubble("zb1p", 1), bubble("1f1b", 1))

    def test_ranks_without_a_window_add_no_speed(self) -> None:
        self.write("config.json", json.dumps(LLAMA_8B))
        words = (*H100, "--train.global_batch=1", "--memory-gib=999")
        self.assertEqual(self.plans(4, *words)[0]["settings"]["parallel.dp"], 1)
        idle = self.plans(4, *words, "--parallel.dp=4")[0]["tokens_per_s"]
        self.assertLess(idle, 1.1 * self.plans(1, *words)[0]["tokens_per_s"])

    def test_a_slow_network_keeps_tensor_ranks_in_a_node(self) -> None:
        self.write("config.json", json.dumps(LLAMA_8B))
        words = (*H100, "--parallel.tp=8", "--memory-gib=999")
        within, across = (self.plans(8, *words, f"--ranks-per-node={node}")[0] for node in (8, 2))
        self.assertGreater(across["seconds"]["tp"], 2 * within["seconds"]["tp"])

    def test_ulysses_sends_less_than_the_ring_with_many_key_heads_and_is_chosen(self) -> None:
        self.write("config.json", json.dumps(LLAMA_8B | {"num_key_value_heads": 32}))
        held = ("--gpu=h100", "--data.seq_len=16384", "--parallel.sp=8", "--train.recompute=none")
        ring, ulysses = (self.plans(8, *held, f"--parallel.ulysses={size}")[0] for size in (1, 8))
        # The unit is a rank's q. Four such tensors travel in the forward pass, and seven in the backward.
        unit = 4 * 32 * 2048 * 4096 * 2
        self.assertAlmostEqual(ulysses["sent_bytes"]["sp"] / unit, 11 * 7 / 8, delta=0.1)
        self.assertEqual(ring["sent_bytes"]["sp"] / unit, 4 * 7 + 4 * 8)
        self.assertEqual(self.plans(8, *held)[0]["settings"]["parallel.ulysses"], 8)

    def test_the_largest_llama_fits_with_its_reserve_and_needs_no_data(self) -> None:
        self.write("config.json", json.dumps(LLAMA_405B))
        words = (
            *H100,
            "--train.global_batch=2048",
            "--data.train=absent",
            "--data.tokenizer=absent",
            "--top=1",
        )
        result = self.weft("plan", "run.toml", "--ranks=16384", "--json", "--explain", *words)
        (plan,) = json.loads(result.stdout)
        self.assertGreater(plan["reserve_mib"], 1024)
        self.assertLessEqual(plan["peak_memory_mib"] + plan["reserve_mib"], H100_MIB)
        self.assertIn("--nodes=2048 --ntasks-per-node=8 --gpus-per-node=8", plan["sbatch"])
        self.assertIn("16383", result.stderr)
        self.assertLess(len(result.stderr.splitlines()), 200)

    def test_it_names_a_number_of_ranks_that_fits(self) -> None:
        self.write("config.json", json.dumps(LLAMA_8B))
        errors = self.refusal("--ranks=1", *H100)
        self.assert_one_message(errors, "no layout is predicted to fit 1 rank")
        self.assertTrue(self.plans(int(errors.split("; ")[-1].split()[0]), *H100, "--top=1"))

    def test_it_names_the_memory_that_would_do(self) -> None:
        self.write("config.json", json.dumps(LLAMA_8B))
        for ranks in (1, 4):
            errors = self.refusal(f"--ranks={ranks}", *H100, "--memory-gib=10")
            gib = float(errors.split("the leanest needs ")[1].split(" GiB")[0])
            self.assertTrue(self.plans(ranks, *H100, f"--memory-gib={gib}", "--top=1"))
            self.refusal(f"--ranks={ranks}", *H100, f"--memory-gib={gib - 0.2}")

    def test_a_near_tie_goes_to_the_layout_with_more_memory_to_spare(self) -> None:
        self.write("config.json", json.dumps(LLAMA_8B))
        words = (*H100, "--train.global_batch=256")
        plans = self.plans(32, *words)
        self.assertEqual(self.plans(32, *words, "--top=1"), plans[:1])
        overtaken = 0
        for first, later in itertools.combinations(plans, 2):
            needs = [plan["peak_memory_mib"] + plan["reserve_mib"] for plan in (first, later)]
            lead = first["tokens_per_s"] / later["tokens_per_s"]
            self.assertGreater(lead, 1 / 1.01)
            if lead < 1:
                self.assertLess(needs[0], needs[1])
                overtaken += 1
        self.assertGreater(overtaken, 0)

    def test_the_disk_is_that_of_the_checkpoints_that_a_run_leaves(self) -> None:
        self.write("config.json", json.dumps(LLAMA | {"hidden_size": 256}))
        rules = ("checkpoint.every=1", "checkpoint.keep=2", "checkpoint.keep_every=5")
        words = [f"--{rule}" for rule in rules]
        plan = self.plans(1, *words)[0]
        self.train(*rules)
        mib = sum(path.stat().st_size for path in self.folder.glob("out/checkpoints/*/*")) / 2**20
        kept = len(self.saved_steps())
        self.assertAlmostEqual(plan["checkpoint_mib"] * kept / mib, 1, delta=0.03)  # Norms and headers.
        self.assertAlmostEqual(plan["disk_mib"], plan["checkpoint_mib"] * (kept + 1))  # One is being written.
        self.assertIn("for 5 at a time", self.weft("plan", "run.toml", "--ranks=1", *words).stdout)

    def test_the_sbatch_line_survives_a_shell_and_keeps_the_webhook_secret(self) -> None:
        out = "--train.out=it's $HOME; `true`"
        text = self.weft(
            "plan", "run.toml", "--ranks=3", out, "--monitor.webhook=http://127.0.0.1/key"
        ).stdout
        self.assertIn("prediction", text)
        self.assertNotIn("/key", text)
        line = text.splitlines()[-1]
        words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], text=True).splitlines()
        self.assertEqual(words, shlex.split(line))
        self.assertIn(out, words)

    def test_the_time_to_finish_counts_epochs(self) -> None:
        plan = self.plans(1, "--train.epochs=4")[0]
        self.assertAlmostEqual(plan["seconds_to_finish"] / plan["step_seconds"], 45)

    def test_measured_rates_replace_the_presets(self) -> None:
        bench = json.loads(self.weft("bench", "--device=cpu", "--small", "--json", ranks=2).stdout)
        self.write("fast.json", json.dumps(bench))
        for row in bench["kernels"] + bench["collectives"]:
            row["seconds"] *= 10
        self.write("slow.json", json.dumps(bench))
        words = ("--parallel.tp=2", "--parallel.tp_mode=all_reduce", '--constants={"launch_seconds": 0}')
        fast, slow = (self.plans(2, f"--bench={name}.json", *words)[0] for name in ("fast", "slow"))
        self.assertAlmostEqual(fast["tokens_per_s"] / slow["tokens_per_s"], 10, places=3)
        for row in bench["kernels"]:
            del row["sizes"]  # As the first release wrote it.
        self.write("old.json", json.dumps(bench))
        self.assertEqual(self.plans(2, "--bench=old.json", *words)[0]["seconds"], slow["seconds"])
        errors = self.refusal("--ranks=2", "--bench=fast.json", "--train.precision=bf16")
        self.assert_one_message(errors, "--precision bf16")

    def test_bad_flags_are_named(self) -> None:
        self.assert_one_message(self.refusal(), "--ranks is missing")
        for flag, named in {
            "--gpu=v100": "h100, h100-pcie,",
            "--memory-gib=0": "--memory-gib",
            "--ranks-per-node=0": "--ranks-per-node",
            "--explain-rank=2": "from 0 to 1",
            "--bench=config.json": "device",
            '--constants={"overlap": 2}': "from 0 to 1",
        }.items():
            self.assert_one_message(self.refusal("--ranks=2", flag), named)


class AutoTest(WeftTest):
    def test_a_run_takes_the_best_plan_and_goes_on_with_fewer_ranks(self) -> None:
        self.train("train.out=alone")
        self.write("run.toml", RUN_FILE + STALE_LAYOUT + "auto = true\n")
        errors = self.train("train.stop_after=4", ranks=4)
        self.assertIn("replaces the run file's parallel.tp,", errors)
        resolved = tomllib.loads((self.folder / "out/run.toml").read_text())
        best = json.loads(self.weft("plan", "run.toml", "--ranks=4", "--json").stdout)[0]
        for key, value in best["settings"].items():
            section, name = key.split(".")
            if name != "stage_layers":
                self.assertEqual(resolved[section][name], value, key)
        self.assertNotIn("--parallel.", best["sbatch"])

        # Even the resolved file, which names the last layout, holds nothing.
        self.weft("train", "out/run.toml", "--train.stop_after=7", ranks=3)
        self.assertIn("pp=2", self.train("parallel.pp=2", ranks=2).split("layout  ")[1])
        self.assert_same_within_rounding("out", "alone")
        self.assertAlmostEqual(self.evaluate(ranks=2)["valid_loss"], self.column("valid_loss")[-1], places=4)
        self.weft("verify", "run.toml", "--steps=1", ranks=2)


if __name__ == "__main__":
    unittest.main()
