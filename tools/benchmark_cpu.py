"""This script plans models for a part with no NPU, runs them on TFLite Micro beside the originals,
and holds the arenas that really allocate to our targets. It exits with 1 if one is missed.

The wheel has the reference kernels, so the targets are for plans for those. The default plans,
which are for any kernels, are listed beside them with their estimates and the original's."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from npu_alloc import InputError, Options, compile_model, json_report, plan, verify_model

_COLUMNS = (
    "Model, Stock (B), Plan alone (B), Ours (B), Ratio, Estimate (B), Extra MACs, File, Plan (s), "
    "Any: stock (B), Any: ours (B), Any: ratio"
)
_REFERENCE = Options(kernels="reference")
_MOST_BYTES = {"vww_96_int8": 79_300, "mobilenet_v2_224_int8": 841_000}


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/run.py cpu", description=__doc__)
    parser.add_argument("models", type=Path, help="a folder of .tflite files")
    rows: list[Sequence[str]] = [_COLUMNS.split(", "), ["---", *["--:"] * 11]]
    ratios, defaults, targets, errors = [], [], [], []
    for path in sorted(parser.parse_args().models.glob("*.tflite")):
        try:
            start = time.process_time()
            planned = plan(path, "cpu", _REFERENCE)
            seconds = time.process_time() - start
            others = (plan(path, "cpu", o) for o in (replace(_REFERENCE, keep_graph=True), None))
            compiled, kept, default = map(compile_model, (planned, *others))
            verify_model(compiled, runs=5)
            verify_model(kept)
            verify_model(default)
        except InputError as error:
            print(f"Left out: {error}", file=sys.stderr)
            continue
        report = json_report(compiled.plan)
        arena, rewrite = report["arena"], report["rewrite"]
        ours, stock = (one["measured"]["smallest"] for one in (arena, arena["original"]))
        alone = json_report(kept.plan)["arena"]["measured"]["smallest"]
        ratios.append(ours / stock)
        for_any = json_report(default.plan)["arena"]
        sizes = for_any["original"]["total"], for_any["total"]
        defaults.append(sizes[1] / sizes[0])
        errors.append(0 <= arena["total"] - ours <= max(ours // 20, 256))
        if most := _MOST_BYTES.get(path.stem):
            targets.append((f"{path.stem} needs at most {most:,} B: {ours:,} B", ours <= most))
        rows.append(
            [
                *(path.stem, f"{stock:,}", f"{alone:,}", f"{ours:,}", f"{ours / stock:.2f}"),
                *(f"{arena['total']:,}", f"{rewrite['extra_macs'] / max(rewrite['macs'], 1):.1%}"),
                *(f"{len(compiled.data) / path.stat().st_size:.2f}", f"{seconds:.2f}"),
                *(f"{sizes[0]:,}", f"{sizes[1]:,}", f"{defaults[-1]:.2f}"),
            ]
        )
    if not ratios:
        parser.error("TFLite Micro runs no model in that folder")
    mean = geometric_mean(ratios)
    targets += [
        (f"None of the {len(ratios)} needs more than before: {max(ratios):.3f}", max(ratios) <= 1),
        (f"The geometric mean is at most 0.87: {mean:.3f}", mean <= 0.87),
        (f"Each estimate allocates, within 5% or 256 B: {sum(errors)} do", all(errors)),
    ]
    print("".join(f"| {' | '.join(row)} |\n" for row in rows))
    print(f"For any kernels, the geometric mean is an estimated {geometric_mean(defaults):.3f}.\n")
    print("\n".join(f"{'met' if is_met else 'MISSED':6}  {text}" for text, is_met in targets))
    return int(not all(is_met for _, is_met in targets))


if __name__ == "__main__":
    sys.exit(main())
