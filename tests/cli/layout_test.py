"""Moving a run between layouts, and layouts that cannot work."""

import json

from harness import WeftTest


class Layouts(WeftTest):
    def test_a_checkpoint_moves_between_layouts(self):
        legs = [
            (4, "parallel.tp=4", "parallel.tp_mode=reduce_scatter"),
            (3, "parallel.zero=3"),
            (4, "parallel.tp=2", "parallel.tp_plan=column", "parallel.zero=2"),
            (4, "parallel.zero=1", "parallel.zero_size=2"),
            (2, "parallel.tp=2", "parallel.tp_plan=row"),
            (3, "parallel.sp=3", "parallel.zero=1"),
            (4, "parallel.pp=2", "parallel.schedule=zb1p", "parallel.zero=3", "parallel.stage_layers=1,1"),
        ]
        self.train("model.config=gpt2.json", "train.out=alone")
        for step, (ranks, *settings) in enumerate(legs, start=1):
            self.train("model.config=gpt2.json", f"train.stop_after={step}", *settings, ranks=ranks)
        self.train("model.config=gpt2.json")
        self.assert_same_within_rounding("out", "alone")

    def test_an_impossible_layout_is_refused_with_the_sizes_that_work(self):
        cases = [
            (4, ["parallel.tp=3"], "use 1, 2 or 4"),
            (3, ["parallel.tp=3"], "4 attention heads; use 1, 2 or 4"),
            (4, ["parallel.zero_size=3"], "4 replicas of each weight; use 1, 2 or 4"),
            (4, ["parallel.sp=4", "parallel.inner_ring=3"], "parallel.sp=4; use 1, 2 or 4"),
            (4, ["parallel.sp=4", "parallel.ulysses=3"], "parallel.sp=4; use 1, 2 or 4"),
            (3, ["parallel.sp=3", "parallel.ulysses=3"], "the 4 query heads; use 1"),
            (4, ["parallel.sp=4", "parallel.ulysses=2", "parallel.inner_ring=4"], "ulysses=2; use 1 or 2"),
            (4, ["parallel.pp=4"], "only 2 layers; use parallel.pp of 1 or 2"),
            (2, ["parallel.pp=2", "parallel.chunks=3"], "parallel.chunks of at most 1"),
            (2, ["parallel.pp=2", "parallel.stage_layers=[2, 1]"], "as [1, 1] does"),
            (2, ["parallel.tp=2", "parallel.tp_plan=row", "parallel.tp_mode=reduce_scatter"], "all_reduce"),
        ]
        for ranks, settings, cure in cases:
            with self.subTest(settings):
                self.assert_one_message(self.train(*settings, ranks=ranks, status=2), cure)
                self.assertFalse((self.folder / "out").exists())

    def test_a_trace_shows_compute_transfers_and_waits_on_every_rank(self):
        for axis in ("dp", "tp", "pp"):
            self.train(f"parallel.{axis}=2", "monitor.trace=true", f"train.out={axis}", ranks=2)
            events = json.loads((self.folder / axis / "trace.json").read_text())["traceEvents"]
            for rank in (0, 1):
                own = [event for event in events if event["pid"] == rank and event["ph"] != "M"]
                self.assertEqual({event["cat"] for event in own}, {"step", "compute", "transfer", "wait"})
                steps = [event["name"] for event in own if event["cat"] == "step"]
                self.assertEqual(steps, [f"step {step}" for step in range(1, 11)])
                self.assertTrue(all(event.get("dur", 0) >= 0 for event in own))
