"""Runs the command, and turns outcomes into messages and exit statuses."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import TextIO

from .. import gate
from ..baseline import parse_tolerance, read_baseline
from ..errors import InputError, VerificationError
from ..files import write_files
from ..pipeline import Progress, blaming, load_model, plan_model, target_for
from ..precompiled.contents import NOTHING, read_contents
from ..report import format_report, json_report
from ..report.comparison import comparison_table
from ..report.compiled import compiled_json, compiled_summary
from ..report.text import printable
from ..report.tradeoff import slowdown_note
from ..target.accelerators import ACCELERATORS
from . import vela_flags
from .arguments import COMPARE, LISTINGS, options_of, parse_arguments
from .outputs import model_outputs

DONE, OVER, BAD_INPUT, OUR_FAULT = range(4)
_PIPE_CLOSED = 141  # As a shell reports the signal.
_QUIET_SECONDS = 2
_NEED_ONE_ACCELERATOR = (
    *("json", "output", "output_dir", "c_array"),
    *("verify", "max", "baseline", "sweep"),
)


def run(argv: Sequence[str] | None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        args = parse_arguments(argv)
        for note in vela_flags.check(args):
            _say("note", note)
        return _compare(args) if args.accelerator_config is COMPARE else _plan_one(args)
    except InputError as error:
        _say("error", str(error))
        return BAD_INPUT
    except VerificationError as error:
        _say("error", f"our own result failed its check ({error}). Please report this bug.")
        return OUR_FAULT
    except BrokenPipeError:
        return _PIPE_CLOSED


def _plan_one(args: argparse.Namespace) -> int:
    options, tell = options_of(args), _progress(args)
    tolerance = parse_tolerance(args.tolerance if args.tolerance is not None else 0)
    baseline = None if args.baseline is None else read_baseline(args.baseline)
    tell("reading the model")
    name, model = load_model(args.model)
    target = target_for(name, model, args.accelerator_config, **_target_flags(args))
    outputs = model_outputs(args, target)
    compiled = verification = None
    if outputs or args.verify:
        from .building import build  # Planning alone should not pay for these imports.

        planner = partial(plan_model, name, model, target, tell=tell)
        compiled, verification = build(args, target, options, planner, tell)
    result = compiled.plan if compiled else plan_model(name, model, target, options, tell)
    excesses = gate.check_budgets(result)
    if baseline:
        excesses += gate.growth(result, baseline, tolerance)

    # A build tool would take a new file for a success, so a failed gate leaves the old one.
    files = {o.path: o.contents(compiled) for o in outputs} if compiled and not excesses else {}
    verbose = {flag: getattr(args, flag) for flag in LISTINGS}
    colour = _takes_colour(sys.stderr if args.json == "-" else sys.stdout)
    text = format_report(result, **verbose, colour=colour)
    text += compiled_summary(compiled, verification, list(files)) if compiled else ""
    if args.json is not None:
        extra = compiled_json(compiled, verification) if compiled else {}
        report = json.dumps(json_report(result) | extra, indent=2) + "\n"
        if args.json == "-":
            sys.stderr.write(text if any(verbose.values()) else "")
            text = report
        else:
            files[args.json] = report.encode()
    write_files(files, args.output_dir if files else None)
    _print(text)

    for warning in (
        *gate.warnings(result, baseline),
        *(verification.warnings if verification else ()),
    ):
        _say("warning", warning)
    if outputs and not excesses and (note := slowdown_note(result)):
        _say("note", note)
    for excess in excesses:
        _say("failed", excess.message)
    if excesses and outputs:
        _say("note", "the model was not written.")
    return OVER if excesses else DONE


def _compare(args: argparse.Namespace) -> int:
    for name in (*_NEED_ONE_ACCELERATOR, *LISTINGS):
        if getattr(args, name) not in (None, False, []):
            raise InputError(
                f"--{name.replace('_', '-')} needs one accelerator, but --accelerator-config with "
                "no name compares them all. Give it a name, such as ethos-u55-128."
            )
    options, tell = options_of(args), _progress(args)
    name, model = load_model(args.model)
    plans, refused = [], {}
    with blaming(name):
        own = (read_contents(model) or NOTHING).accelerator
    for accelerator in [own] if own else ACCELERATORS:
        try:
            target = target_for(name, model, accelerator, **_target_flags(args))
            plans.append(plan_model(name, model, target, options, tell))
        except InputError as error:
            refused[accelerator] = error
    if not plans:
        raise next(iter(refused.values()))
    _print(comparison_table(plans, {name: str(error) for name, error in refused.items()}))
    return DONE


def _takes_colour(stream: TextIO | None) -> bool:
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return is_wanted and stream is not None and stream.isatty()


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


def _target_flags(args: argparse.Namespace) -> dict[str, object]:
    names = ("config", "system_config", "memory_mode", "arena_cache_size")
    return {name: getattr(args, name) for name in names}


def _progress(args: argparse.Namespace) -> Progress:
    """A run that verifies can be long, so it says now and then where it is, even unasked."""
    start = last = time.perf_counter()

    def tell(stage: str) -> None:
        nonlocal last
        now = time.perf_counter()
        if args.verbose_progress or (args.verify and now - last >= _QUIET_SECONDS):
            last = now
            _say(f"{now - start:6.2f} s", stage)

    return tell


def _say(label: str, message: str) -> None:
    print(f"npu-alloc: {label}: {printable(message)}", file=sys.stderr, flush=True)
