"""The files that a run writes. Their paths are checked before any work is done."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..errors import InputError
from ..files import check_writable
from ..records import CompiledModel
from ..report.c_array import array_name, c_array
from ..report.vela_csv import summary_csv
from ..target.description import Target


@dataclass(frozen=True, slots=True)
class Output:
    flag: str
    path: str
    contents: Callable[[CompiledModel], bytes]


def model_outputs(args: argparse.Namespace, target: Target) -> list[Output]:
    """Also checks the path of the JSON report, which must not clash with these."""
    outputs = []
    if args.output is not None:
        outputs.append(Output("-o", args.output, _model))
    if args.output_dir is not None:
        network = os.path.splitext(os.path.basename(args.model))[0]
        start, system = os.path.join(args.output_dir, network), target.system_config
        outputs += [
            Output("--output-dir", f"{start}_vela.tflite", _model),
            Output("--output-dir", f"{start}_summary_{system}.csv", partial(_summary, network)),
        ]
    if args.c_array is not None:
        outputs.append(Output("--c-array", args.c_array, partial(_source, args.c_array)))
    paths = [(output.flag, output.path) for output in outputs]
    _check(args, paths + ([("--json", args.json)] if args.json not in (None, "-") else []))
    return outputs


def _model(compiled: CompiledModel) -> bytes:
    return compiled.data


def _summary(network: str, compiled: CompiledModel) -> bytes:
    return summary_csv(compiled, network).encode(errors="surrogateescape")


def _source(path: str, compiled: CompiledModel) -> bytes:
    return c_array(compiled, array_name(path)).encode()


def _check(args: argparse.Namespace, outputs: list[tuple[str, str]]) -> None:
    inputs = [path for path in (args.model, args.baseline, *args.config) if path]
    for number, (flag, path) in enumerate(outputs):
        if path in ("", "-"):
            raise InputError(f"{flag} needs the name of a file, and {path!r} is none.")
        for source in inputs:
            if _is_same(source, path):
                raise InputError(
                    f"{flag} would overwrite {source}, which this run reads. Give it another path."
                )
        for other, earlier in outputs[:number]:
            if _is_same(earlier, path):
                raise InputError(f"{other} and {flag} both write {path}. Give each its own path.")
        check_writable(path, args.output_dir)


def _is_same(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second) and os.path.isfile(first)
    return os.path.realpath(first) == os.path.realpath(second)
