"""This script runs Vela beside npu-alloc on TOSA graphs, and prints a table in Markdown.

The smallest plan is compared with Vela's --optimise Size, and the default plan with Vela's default,
which is what ExecuTorch asks for. Both of our files are verified. The exit status is 1 if one
fails, or if a smallest plan needs more scratch than Vela's.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

from npu_alloc import InputError, VerificationError
from npu_alloc.support.child_process import CallFailed

from .comparing import Comparison, compare
from .files import write_tosa
from .networks import random_graph

_RATIOS: dict[str, Callable[[Comparison], float]] = {
    "Smallest scratch": lambda c: c.smallest.scratch / c.velas_size.scratch,
    "Default scratch": lambda c: c.default.scratch / c.velas_default.scratch,
    "Default cycles": lambda c: c.default.cycles / c.velas_default.cycles,
    "Default flash": lambda c: c.default.flash / c.velas_default.flash,
}


def measure(graph: Path | int) -> Comparison | str:
    """Return the figures for a file or for a seed, or else what went wrong."""
    try:
        return compare(
            graph.read_bytes() if isinstance(graph, Path) else write_tosa(random_graph(graph))
        )
    except CallFailed:
        return "Vela fails"
    except (InputError, VerificationError) as error:
        return f"npu-alloc fails: {error}"


def main() -> int:
    parser = argparse.ArgumentParser("tools/run.py tosa", description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", metavar="FILE.tosa")
    parser.add_argument("--seeds", type=int, default=200, help="of random graphs, with no file")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    graphs = args.files or range(args.first_seed, args.first_seed + args.seeds)
    print(f"| Graph | Smallest (B) | Default (B) | {' | '.join(_RATIOS)} |\n|---|{'---:|' * 6}")
    found, has_failed = [], False
    with ProcessPoolExecutor() as pool:
        for graph, one in zip(graphs, pool.map(measure, graphs), strict=True):
            name = graph.stem if isinstance(graph, Path) else f"seed {graph}"
            if isinstance(one, str):
                has_failed |= one.startswith("npu-alloc")
                if args.files or one.startswith("npu-alloc"):
                    print(f"| `{name}` | {one} |", flush=True)
                continue
            found.append(one)
            is_loss = one.smallest.scratch > one.velas_size.scratch
            has_failed |= is_loss
            if args.files or is_loss:
                sizes = f"{one.smallest.scratch:,} | {one.default.scratch:,}"
                ratios = " | ".join(f"{ratio(one):.2f}" for ratio in _RATIOS.values())
                print(f"| `{name}` | {sizes} | {ratios} |", flush=True)
    for title, summary in ((f"Mean of {len(found)}", geometric_mean), ("Worst", max)) * bool(found):
        ratios = " | ".join(f"{summary(map(ratio, found)):.3f}" for ratio in _RATIOS.values())
        print(f"| {title} | | | {ratios} |")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
