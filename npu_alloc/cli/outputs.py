"""This module lists the files that a run writes, and checks their paths before any work."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial

from tflite_frontend.model.frozen import frozen

from ..records.plan import CompiledModel
from ..report.c_array import array_name, c_array
from ..report.vela_csv import per_layer_csv
from ..support.errors import InputError
from ..support.files import check_writable
from ..target.description import Target
from .arguments import first_given

STANDARD_OUTPUT = "-"
PRINTABLE_REPORTS = ("json", "markdown", "junit")
"""These flags take `STANDARD_OUTPUT` for a path."""
_OTHERS = ("html", "header", "glue")
SummaryCsv = Callable[[CompiledModel, str], str]


@frozen
class Output:
    flag: str
    path: str
    contents: Callable[[CompiledModel], bytes]


def model_outputs(
    args: argparse.Namespace, model: str, target: Target, summary: SummaryCsv
) -> list[Output]:
    if target.is_raw and (flag := first_given(args, ("c_array", "header"))):
        raise InputError(
            f"{flag} is for TFLite Micro, and the output format is raw. "
            "Use --output-format tflite, or take the sizes and offsets from the .npz file."
        )
    outputs = []
    if args.output is not None:
        outputs.append(Output("-o", args.output, _model))
    if args.output_dir is not None:
        network = os.path.splitext(os.path.basename(model))[0]
        start = os.path.join(args.output_dir, network)
        system = target.system_config if target.files else target.accelerator.name
        outputs += [
            Output("--output-dir", f"{start}_vela{suffix_of(target)}", _model),
            Output(
                "--output-dir", f"{start}_summary_{system}.csv", partial(_summary, summary, network)
            ),
        ]
        if args.verbose_performance and "NPU" in target.engines:
            outputs.append(Output("--output-dir", f"{start}_per-layer.csv", _per_layer))
    if args.c_array is not None:
        outputs.append(Output("--c-array", args.c_array, partial(_source, args.c_array)))
    return outputs


def suffix_of(target: Target) -> str:
    return ".npz" if target.is_raw else ".tflite"


def check_paths(args: argparse.Namespace, outputs: Sequence[tuple[str, str]]) -> None:
    """Refuse outputs and reports that would overwrite an input or each other."""
    named = {f"--{name}": getattr(args, name) for name in (*PRINTABLE_REPORTS, *_OTHERS)}
    named["--export-problem"] = args.export_problem
    printed = [f"--{name}" for name in PRINTABLE_REPORTS if getattr(args, name) == STANDARD_OUTPUT]
    if len(printed) > 1:
        raise InputError(f"{' and '.join(printed)} cannot share standard output. Give them files.")
    paths = [*outputs, *((f, p) for f, p in named.items() if p is not None and f not in printed)]
    inputs = [*args.models, *args.config, *filter(None, [args.constraints, args.check])]
    if args.update_baseline:
        paths.append(("--update-baseline", args.baseline))
    elif args.baseline:
        inputs.append(args.baseline)
    for number, (flag, path) in enumerate(paths):
        if path in ("", STANDARD_OUTPUT):
            raise InputError(f"{flag} needs the name of a file, and {path!r} is none.")
        for source in inputs:
            if is_same_file(source, path):
                raise InputError(
                    f"{flag} would overwrite {source}, which this run reads. Give it another path."
                )
        for other, earlier in paths[:number]:
            if is_same_file(earlier, path):
                if other == flag:
                    raise InputError(f"two models would be written to {path}. Rename one of them.")
                raise InputError(f"{other} and {flag} both write {path}. Give each its own path.")
        check_writable(path, args.output_dir)


def _model(compiled: CompiledModel) -> bytes:
    return compiled.data


def _summary(summary: SummaryCsv, network: str, compiled: CompiledModel) -> bytes:
    return summary(compiled, network).encode(errors="backslashreplace")


def _per_layer(compiled: CompiledModel) -> bytes:
    return per_layer_csv(compiled.plan).encode()


def _source(path: str, compiled: CompiledModel) -> bytes:
    return c_array(compiled, array_name(path)).encode()


def is_same_file(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second) and os.path.isfile(first)
    return os.path.realpath(first) == os.path.realpath(second)
