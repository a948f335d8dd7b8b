"""Runs the command, and turns outcomes into messages and exit statuses."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import time
from collections.abc import Callable, Sequence

from .. import gate
from ..baseline import parse_tolerance, read_baseline
from ..errors import InputError, VerificationError
from ..files import write_text
from ..pipeline import plan
from ..report import format_report, json_report
from ..report.comparison import comparison_table
from ..report.text import printable
from ..target.accelerators import ACCELERATORS
from ..target.description import Target, load_target
from . import vela_flags
from .arguments import LISTINGS, options_of, parse_arguments

DONE, OVER, BAD_INPUT, OUR_FAULT = range(4)
_PIPE_CLOSED = 141  # As a shell reports the signal.


def run(argv: Sequence[str] | None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        args = parse_arguments(argv)
        for note in vela_flags.check(args):
            _say("note", note)
        return _compare(args) if args.accelerator_config is None else _plan_one(args)
    except InputError as error:
        _say("error", str(error))
        return BAD_INPUT
    except VerificationError as error:
        _say("error", f"our own plan failed its check ({error}). Please report this bug.")
        return OUR_FAULT
    except BrokenPipeError:
        return _PIPE_CLOSED


def _plan_one(args: argparse.Namespace) -> int:
    target, options = _target(args, args.accelerator_config), options_of(args)
    tolerance = parse_tolerance(args.tolerance if args.tolerance is not None else 0)
    baseline = None if args.baseline is None else read_baseline(args.baseline)
    _protect_inputs(args)
    result = plan(args.model, target, options, progress=_progress(args))

    verbose = {flag: getattr(args, flag) for flag in LISTINGS}
    text = format_report(result, **verbose)
    if args.json is not None:
        report = json.dumps(json_report(result), indent=2) + "\n"
        if args.json == "-":
            sys.stderr.write(text if any(verbose.values()) else "")
            text = report
        else:
            write_text(args.json, report)
    _print(text)

    for warning in gate.warnings(result, baseline):
        _say("warning", warning)
    excesses = gate.check_budgets(result)
    if baseline:
        excesses += gate.growth(result, baseline, tolerance)
    for excess in excesses:
        _say("failed", excess.message)
    return OVER if excesses else DONE


def _compare(args: argparse.Namespace) -> int:
    for name in ("json", "max", "baseline", *LISTINGS):
        if getattr(args, name) not in (None, False, []):
            raise InputError(
                f"--{name.replace('_', '-')} needs one accelerator, but --accelerator-config with "
                "no name compares them all. Give it a name, such as ethos-u55-128."
            )
    options, progress = options_of(args), _progress(args)
    plans, refused = [], {}
    for name in ACCELERATORS:
        try:
            plans.append(plan(args.model, _target(args, name), options, progress=progress))
        except InputError as error:
            refused[name] = error
    if not plans:
        raise next(iter(refused.values()))
    _print(comparison_table(plans, {name: str(error) for name, error in refused.items()}))
    return DONE


def _print(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Python flushes once more on exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(
            f"cannot write to standard output: {error.strerror}. Send it somewhere with room."
        ) from error


def _target(args: argparse.Namespace, accelerator: str) -> Target:
    return load_target(
        accelerator,
        config=args.config,
        system_config=args.system_config,
        memory_mode=args.memory_mode,
        arena_cache_size=args.arena_cache_size,
    )


def _protect_inputs(args: argparse.Namespace) -> None:
    if args.json in (None, "-") or not os.path.exists(args.json):
        return
    for path in (args.model, args.baseline, *args.config):
        if path and os.path.exists(path) and os.path.samefile(path, args.json):
            raise InputError(
                f"--json would overwrite {path}, which this run reads. Give it another path."
            )


def _progress(args: argparse.Namespace) -> Callable[[str], None] | None:
    start = time.perf_counter()

    def tell(stage: str) -> None:
        _say(f"{time.perf_counter() - start:6.2f} s", stage)

    return tell if args.verbose_progress else None


def _say(label: str, message: str) -> None:
    print(f"npu-alloc: {label}: {printable(message)}", file=sys.stderr, flush=True)
