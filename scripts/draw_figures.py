#!/usr/bin/env python3
"""Draws the SVG pictures in docs/images. The schedules are those that build/weft plans."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLUE, ORANGE, GREEN, PINK, GREY = "#a6cee3", "#fdbf6f", "#b2df8a", "#f1b6da", "#eeeeee"
RANK_COLOURS = [BLUE, ORANGE, GREEN, PINK]
STAGES = 4


class Figure:
    def __init__(self, width: int, height: int) -> None:
        # A white ground keeps it readable on a dark page.
        self.parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">',
            '<marker id="tip" markerWidth="7" markerHeight="7" refX="6" refY="3.5" orient="auto">'
            '<path d="M0 0L7 3.5L0 7z"/></marker>',
            f'<rect width="{width}" height="{height}" fill="white"/>',
        ]

    def text(self, x: float, y: float, words: str, anchor: str = "middle") -> None:
        self.parts.append(f'<text x="{x:g}" y="{y + 4.5:g}" text-anchor="{anchor}">{words}</text>')

    def box(self, x: float, y: float, width: float, height: float, fill: str, label: str = "") -> None:
        self.parts.append(
            f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}" stroke="#555"/>'
        )
        if label:
            self.text(x + width / 2, y + height / 2, label)

    def arrow(self, path: str) -> None:
        self.parts.append(f'<path d="{path}" fill="none" stroke="black" marker-end="url(#tip)"/>')

    def save(self, name: str) -> None:
        (ROOT / "docs/images" / name).write_text("\n".join([*self.parts, "</svg>\n"]))


def draw_mesh() -> None:
    figure = Figure(720, 290)
    for pp, layers in enumerate(["embedding, first layers", "last layers, head"]):
        top = 35 + 135 * pp
        figure.box(10, top, 700, 100, GREY)
        for line, words in enumerate([f"node {pp}", f"pipeline stage {pp}", layers]):
            figure.text(20, top + 28 + 20 * line, words, "start")
        for dp in range(2):
            left = 225 + 255 * dp
            for sp in range(2):
                figure.text(left - 8, top + 42 + 32 * sp, f"sp {sp}", "end")
                for tp in range(2):
                    rank = ((pp * 2 + dp) * 2 + sp) * 2 + tp
                    figure.box(left + 100 * tp, top + 26 + 32 * sp, 100, 32, RANK_COLOURS[dp], f"rank {rank}")
                figure.text(left + 50 + 100 * sp, top + 14, f"tp {sp}")
    for dp, half in enumerate(["first", "second"]):
        figure.text(325 + 255 * dp, 18, f"dp {dp}: the batch's {half} half")
        figure.arrow(f"M{325 + 255 * dp} 137v31")
    figure.text(452, 152, "activations")
    figure.save("mesh.svg")


def draw_ring() -> None:
    figure = Figure(720, 250)
    figure.text(10, 18, "A document, in 8 chunks", "start")
    for chunk in range(8):
        figure.box(10 + 87.5 * chunk, 32, 87.5, 28, RANK_COLOURS[min(chunk, 7 - chunk)], str(chunk))
    figure.text(10, 92, "Each rank keeps its queries", "start")
    for rank, colour in enumerate(RANK_COLOURS):
        left = 10 + 190 * rank
        figure.box(left, 106, 130, 60, colour)
        figure.text(left + 65, 125, f"rank {rank}")
        figure.text(left + 65, 146, f"chunks {rank} and {7 - rank}")
        if rank < 3:
            figure.arrow(f"M{left + 130} 136h58")
            figure.text(left + 160, 124, "K, V")
    figure.arrow("M645 166v36H75v-34")
    figure.text(360, 220, "Keys and values go round the ring, each block while the one before is computed")
    figure.save("ring.svg")


def planned_actions(schedule: str) -> list[list[str]]:
    """For each rank, words such as F0 and B3."""
    command = (
        f"build/weft plan examples/gpt2-124m/run.toml --gpu=h100 --ranks={STAGES} --parallel.pp={STAGES} "
        f"--parallel.schedule={schedule} --parallel.chunks=1 --train.global_batch=8 --train.micro_batch=1"
    )
    plan = subprocess.check_output([*command.split(), "--explain"], cwd=ROOT, text=True)
    return [line.split() for line in re.findall(r"^  rank \d+: (.*)$", plan, re.MULTILINE)]


def draw_schedule(figure: Figure, top: int, title: str, actions: list[list[str]]) -> None:
    """Starts each action as early as its rank and its input allow, where F, I and W each take one unit."""
    unit, colours = 19, {"F": BLUE, "B": ORANGE, "I": ORANGE, "W": GREEN}
    figure.text(10, top, title, "start")
    ends: dict[tuple[int, str], int] = {}
    clocks = [0] * STAGES
    while any(actions):
        for rank, queue in enumerate(actions):
            if not queue:
                continue
            kind = queue[0][0]
            sender = {"F": rank - 1, "W": -1}.get(kind, rank + 1)
            ready = ends.get((sender, queue[0])) if 0 <= sender < STAGES else 0
            if ready is None:
                continue
            start, length, action = max(ready, clocks[rank]), 2 if kind == "B" else 1, queue.pop(0)
            clocks[rank] = ends[rank, action] = start + length
            figure.box(70 + unit * start, top + 14 + 22 * rank, unit * length, 22, colours[kind], action[1:])
    for rank in range(STAGES):
        figure.text(10, top + 25 + 22 * rank, f"rank {rank}", "start")


def draw_schedules() -> None:
    figure = Figure(720, 295)
    draw_schedule(figure, 16, "1f1b", planned_actions("1f1b"))
    draw_schedule(figure, 146, "zb1p", planned_actions("zb1p"))
    legend = [(70, BLUE, "forward"), (190, ORANGE, "backward; in zb1p, dgrad alone"), (460, GREEN, "wgrad")]
    for left, colour, meaning in legend:
        figure.box(left, 266, 18, 18, colour)
        figure.text(left + 25, 275, meaning, "start")
    figure.save("schedules.svg")


if __name__ == "__main__":
    draw_mesh()
    draw_ring()
    draw_schedules()
