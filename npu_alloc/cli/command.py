"""This module runs the command, and turns outcomes into messages and exit statuses."""

from __future__ import annotations

import argparse
import io
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..allocators.deadline import interrupt_keeps_best
from ..pipeline.backend import backend_for
from ..pipeline.loading import load_model
from ..pipeline.planning import plan_model
from ..precompiled.contents import NO_CONTENTS, read_contents
from ..report.tradeoff import slowdown_note
from ..support.errors import DoesNotFitError, InputError, NpuAllocError
from ..support.files import write_files
from ..support.model_names import about_model
from ..support.progress import Progress
from ..target.accelerators import ACCELERATORS, NAMES
from ..target.description import Target
from . import vela_flags
from .arguments import LISTINGS, first_given, options_of, parse_arguments
from .console import aside, progress_printer, say, show, takes_colour
from .failing import DONE, OVER, end_run, told
from .flags import COMPARE, LOOK_UPS, UsageError
from .jobs import Habits, Result, Run, read_jobs, run_jobs, target_of
from .outputs import PRINTABLE_REPORTS, STANDARD_OUTPUT, check_paths
from .reporting import explanation_text, firmware_files, reports, text_report

_PIPE_CLOSED = 141  # As a shell reports the signal.
_NEED_ONE_MODEL = ("output", "c_array", "header", "html", "export_problem")
_FOR_AN_ARENA = ("header", "html")
_NEED_ONE_ACCELERATOR = (
    *(*_NEED_ONE_MODEL, *PRINTABLE_REPORTS, *LISTINGS, "output_dir", "verify"),
    *("capacity", "max", "max_cycles", "baseline", "sweep", "explain", "shared_arena"),
)


def run(words: Sequence[str], perform: Callable[[Sequence[str]], int]) -> int:
    """Carry out a command line with `perform`, and end any error as one message."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return perform(words)
    except NpuAllocError as error:
        return end_run(error, words, is_understood=not isinstance(error, UsageError))
    except BrokenPipeError:
        return _PIPE_CLOSED


def perform(words: Sequence[str]) -> int:
    args = parse_arguments(words)
    args.verbose_performance |= args.verbose_cycle_estimate
    return carry_out(args, Habits())


def carry_out(args: argparse.Namespace, habits: Habits) -> int:
    for note in vela_flags.check(args):
        say("note", note)
    if first_given(args, LOOK_UPS):
        from .look_ups import look_up

        look_up(args)
        return DONE
    with interrupt_keeps_best(), progress_printer(args) as progress:
        if args.is_problem:
            from .solving import solve_file  # Planning should not pay for this import.

            return DONE if solve_file(args, progress) else OVER
        if args.accelerator_config is COMPARE:
            return _compare(args, progress)
        return _plan(args, habits, progress)


def _plan(args: argparse.Namespace, habits: Habits, progress: Progress) -> int:
    single = [flag for flag in _NEED_ONE_MODEL if not (args.shared_arena and flag in _FOR_AN_ARENA)]
    if len(args.models) > 1 and (flag := first_given(args, single)):
        raise InputError(
            f"{flag} is for one model, and {len(args.models)} are given. Run the command for "
            f"each{', or use --output-dir' * (flag == '--output')}."
        )
    options, gate = options_of(args), None
    progress("reading the model")
    jobs, unread = read_jobs(args, habits)
    if jobs:
        _note_what_is_idle(args, jobs[0].target)
    if args.constraints is not None and not options.stated_constraints:
        say("warning", f"{args.constraints} has no memory, rule or feed, so it changes nothing.")
    check_paths(args, [(output.flag, output.path) for job in jobs for output in job.outputs])
    if args.baseline is not None:
        from .gating import Gate  # Planning alone should not pay for this import.

        gate = Gate(args)
    run = run_jobs(jobs, args, options, gate, habits, progress)
    run = replace(run, failures=(*unread, *run.failures))

    files = firmware_files(args, run)
    if gate and args.update_baseline and not run.has_failed:
        files[args.baseline] = gate.refreshed([result.verdict.plan for result in run.results])
    texts = reports(args, run)
    printed = texts.pop(STANDARD_OUTPUT, None)
    files |= {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    write_files(files, args.output_dir if files else None)
    if printed is None:
        show(text_report(args, run, habits, files, takes_colour(sys.stdout)))
    else:
        if first_given(args, (*LISTINGS, "explain")):
            aside(text_report(args, run, habits, files, takes_colour(sys.stderr)))
        else:
            aside("".join(explanation_text(args, result) for result in run.results))
        show(printed)
    return _conclude(args, run)


def _conclude(args: argparse.Namespace, run: Run) -> int:
    """Say what went wrong and what was withheld, and return the exit status."""
    for result in run.results:
        _remark(result, f"{result.job.name}: " * (len(args.models) > 1), run.is_withheld(result))
    # An error in the target or the installation is every model's, and is told once.
    counts = Counter(failure.message for failure in run.failures)
    distinct = {f.message: replace(f, name=f.name * (counts[f.message] == 1)) for f in run.failures}
    statuses = [told(failure) for failure in distinct.values()]
    for note in run.notes:
        say("note", note)
    withheld = {"header": args.header, "glue": args.glue, "baseline": args.update_baseline}
    for what in (what for what, is_asked in withheld.items() if is_asked and run.has_failed):
        say("note", f"the {what} was not written.")
    return max([OVER if run.has_failed else DONE, *statuses])


def _note_what_is_idle(args: argparse.Namespace, target: Target) -> None:
    backend, name = backend_for(target), target.accelerator.name
    for flag in filter(None, (first_given(args, [one]) for one in backend.ignored_options)):
        say("note", f"{flag} is ignored: it is for {backend.other_targets}, not {name}.")
    for note in target.notes:
        say("note", note)


def _remark(result: Result, prefix: str, is_withheld: bool) -> None:
    verdict = result.verdict
    for warning in verdict.warnings:
        say("warning", prefix + warning)
    slowdown = result.job.outputs and not is_withheld and slowdown_note(verdict.plan)
    for note in (*verdict.notes, *([slowdown] if slowdown else ())):
        say("note", prefix + note)
    for excess in verdict.excesses:
        say("failed", prefix + excess.message, *excess.causes)
    if result.job.outputs and is_withheld:
        say("note", f"{prefix}the model was not written.")


def _compare(args: argparse.Namespace, progress: Progress) -> int:
    if flag := first_given(args, _NEED_ONE_ACCELERATOR):
        raise InputError(
            f"{flag} needs one accelerator, but --accelerator-config with no name compares them "
            "all. Give it a name, such as ethos-u55-128."
        )
    show("\n".join(_on_every_accelerator(args, path, progress) for path in args.models))
    return DONE


def _on_every_accelerator(args: argparse.Namespace, path: str, progress: Progress) -> str:
    from ..report.comparison import comparison_table

    options, (_, model) = options_of(args), load_model(path)
    plans, refused = [], {}
    with about_model(path):
        own = (read_contents(model) or NO_CONTENTS).accelerator
    for accelerator in [own] if own else NAMES:
        try:
            target = target_of(args, path, model, accelerator)
            plans.append(plan_model(path, model, target, options, progress))
        except (InputError, DoesNotFitError) as error:
            refused[accelerator] = error
    if all(name in refused for name in ([own] if own else ACCELERATORS)):
        raise next(iter(refused.values()))
    return comparison_table(plans, {name: str(error) for name, error in refused.items()})
