#!/usr/bin/env python3
"""Compare weft's speed and memory under several layouts, as a Markdown table with ratios to the first.

example: benchmarks/layouts.py llama-small 1 2 '2 parallel.zero=1' '2 parallel.tp=2'
"""

import argparse
import shlex
from functools import partial

import measure

HEADINGS = ("Ranks and settings", "Tokens/s", "Largest rank's resident MiB", "`peak_memory_mib`")


class Layout:
    def __init__(self, text: str) -> None:
        self.name = text
        ranks, *self.settings = shlex.split(text) or [""]
        self.ranks = measure.positive(ranks)
        for setting in self.settings:
            if "=" not in setting or setting.startswith("-"):
                raise argparse.ArgumentTypeError(f"{setting!r} is not a setting such as parallel.zero=1")


def with_ratio(value: float, first: float) -> str:
    return f"{value:,.0f} ({value / first:.2f}x)"


def main() -> None:
    parser = measure.argument_parser(__doc__)
    parser.add_argument("workload", type=measure.Workload, help=", ".join(measure.workload_names()))
    parser.add_argument("layouts", nargs="+", type=Layout, metavar="'RANKS key=value ...'")
    arguments = parser.parse_args()

    run = partial(measure.run_weft, arguments.weft, arguments.workload)
    contenders = {layout.name: partial(run, layout.ranks, layout.settings) for layout in arguments.layouts}
    results = measure.alternate(contenders, arguments.rounds)
    first = results[arguments.layouts[0].name]
    rows = [
        [
            f"`{name}`",
            with_ratio(result.tokens_per_s, first.tokens_per_s),
            with_ratio(result.resident_mib, first.resident_mib),
            with_ratio(result.peak_memory_mib, first.peak_memory_mib),
        ]
        for name, result in results.items()
    ]
    measure.print_table(HEADINGS, rows, arguments.rounds)


if __name__ == "__main__":
    main()
