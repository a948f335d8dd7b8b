"""This module turns a run's results into what it prints and the reports that it writes.

What only some flags need is imported where it is used, so that planning alone starts quickly.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..pipeline.compiling import resolver_methods
from ..records.findings import Explanation
from ..records.plan import Plan
from ..report import format_listings
from ..report.c_array import identifier
from ..report.compiled import compiled_json, compiled_summary
from ..report.summary import summary
from ..report.verdicts import verdict_table
from ..support.text import printable
from .arguments import LISTINGS
from .jobs import Habits, Result, Run
from .outputs import check_paths, suffix_of


def text_report(
    args: argparse.Namespace, run: Run, habits: Habits, written: Collection[str], colour: bool
) -> str:
    listings = {flag: getattr(args, flag) for flag in LISTINGS}
    listings["memory_map"] &= not args.explain  # That has one of its own.
    results, parts = run.results, []
    for result in results:
        plan, found = result.verdict.plan, _explanation_shown(args, result)
        text = format_listings(plan, **listings, colour=colour)
        if found:
            from ..report.explanation import notes_besides

            plan = replace(plan, notes=tuple(notes_besides(plan, found)))
        is_velas = bool(habits.summary and result.compiled)
        if habits.summary and result.compiled:
            text += habits.summary(result.compiled)
        else:
            text += _joined(summary(plan, lists_peak=not args.explain))
        if result.compiled:
            paths = [output.path for output in result.job.outputs if output.path in written]
            text += compiled_summary(result.compiled, result.verification, paths)
        parts += [text, explanation_text(args, result, lists_peak=is_velas)]
        if habits.summary and found and found.advice:
            parts.append("That advice is for npu-alloc, whose Size is the smallest plan.\n")
    is_listed = (args.max or args.max_cycles) if run.shared else len(args.models) > 1
    if results and (args.baseline is not None or is_listed):
        parts.append(_joined(verdict_table([result.verdict for result in results], run.failures)))
    if run.shared:
        from ..report.shared import shared_summary

        checked = ["Verified with the models taking turns in one simulated memory."] * args.verify
        parts.append(_joined([*shared_summary(run.shared), *checked]))
    own = {output.path for result in results for output in result.job.outputs}
    parts.append(_joined([f"Wrote {printable(path)}" for path in written if path not in own]))
    if results and not own:
        parts.append(f"No model was written{_how_to_write(args, results[0].verdict.plan)}.\n")
    return "\n".join(filter(None, parts))


def _how_to_write(args: argparse.Namespace, plan: Plan) -> str:
    if len(args.models) > 1:
        return ". To get them, add --output-dir DIR"
    if plan.is_precompiled:
        return ", as this one is compiled already"
    return f". To get one, add -o FILE{suffix_of(plan.target)}"


def _explanation_shown(args: argparse.Namespace, result: Result) -> Explanation | None:
    return result.verdict.explanation if args.explain or result.verdict.excesses else None


def explanation_text(args: argparse.Namespace, result: Result, lists_peak: bool = True) -> str:
    """Without `lists_peak`, the short form leaves the peak to the summary above it."""
    if not (found := _explanation_shown(args, result)):
        return ""
    from ..report.explanation import full_explanation, short_explanation

    plan = result.verdict.plan
    if args.explain:
        return _joined(full_explanation(plan, found))
    return _joined(short_explanation(plan, found, lists_peak))


def reports(args: argparse.Namespace, run: Run) -> dict[str, str]:
    """Return each report's text by its path. These are written even if a gate fails."""
    verdicts, texts = [result.verdict for result in run.results], {}
    if args.json is not None:
        texts[args.json] = json.dumps(_json(run, len(args.models) > 1), indent=2) + "\n"
    if args.markdown is not None:
        from ..report.markdown import markdown_report

        texts[args.markdown] = markdown_report(verdicts, run.shared, run.failures, run.notes)
    if args.junit is not None:
        from ..report.junit import junit_report

        texts[args.junit] = junit_report(verdicts, run.failures, run.notes)
    if args.html is not None:
        from ..report.page import html_page, shared_page

        if run.shared:
            texts[args.html] = shared_page(run.shared, verdicts)
        elif run.sweep:
            texts[args.html] = html_page(verdicts[0], run.sweep)
    if args.export_problem is not None:
        problems = _problems(args.export_problem, verdicts[0].plan)
        taken = [(output.flag, output.path) for output in run.results[0].job.outputs]
        beside = [("--export-problem", path) for path in problems if path != args.export_problem]
        check_paths(args, [*taken, *beside])
        texts |= problems
    return texts


def _problems(path: str, plan: Plan) -> dict[str, str]:
    """Return the arena's problem for `path`, and the other banks' for files beside it."""
    from ..problems.writing import csv_text, sheet_of

    stem, extension = os.path.splitext(path)
    texts = {}
    for region in plan.placement.working:
        bank, problem = region.ranges.bank, region.ranges.problem
        if bank.is_arena or problem.buffers:
            own = path if bank.is_arena else f"{stem}.{identifier(bank.name)}{extension}"
            texts[own] = csv_text(sheet_of(problem, region.offsets))
    return texts


def firmware_files(args: argparse.Namespace, run: Run) -> dict[str, bytes]:
    files = {
        output.path: output.contents(result.compiled)
        for result in run.results
        if result.compiled and not run.is_withheld(result)
        for output in result.job.outputs
    }
    if args.header is not None and not run.has_failed:
        from ..report.c_header import c_header, shared_header
        from ..report.glue import glue_source

        plans, prefix = [r.verdict.plan for r in run.results], identifier(args.header).upper()
        write = partial(shared_header, run.shared) if run.shared else partial(c_header, plans[0])
        methods = resolver_methods(plans)
        files[args.header] = write(methods, prefix).encode()
        if args.glue is not None:
            files[args.glue] = glue_source(plans, methods, prefix).encode()
    return files


def _json(run: Run, has_several: bool) -> dict[str, Any]:
    from ..report.as_json import FORMAT, findings_json, json_report
    from ..report.shared import shared_json

    models = {}
    for one in run.results:
        file = compiled_json(one.compiled, one.verification) if one.compiled else {}
        models[one.verdict.name] = json_report(one.verdict.plan) | file | findings_json(one.verdict)
    if not has_several:
        return models.popitem()[1]
    more = shared_json(run.shared) if run.shared else {}
    if run.failures:
        more["errors"] = {failure.name: failure.message for failure in run.failures}
    return {"format": FORMAT, **more, "models": models}


def _joined(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
