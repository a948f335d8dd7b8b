"""This module runs the command on a placement problem."""

from __future__ import annotations

import argparse
import json
import os
from dataclasses import replace

from ..constraints.options import Options
from ..problems.reading import read_sheet, with_solution
from ..problems.solution import GIVEN
from ..problems.solving import solve
from ..problems.writing import csv_text
from ..report.solution import shortfall, solution_json, solution_text
from ..support.files import write_files
from ..support.progress import Progress
from ..support.sizes import parse_size
from ..support.text import printable
from .console import aside, say, show
from .outputs import STANDARD_OUTPUT, check_paths


def solve_file(args: argparse.Namespace, progress: Progress) -> bool:
    """Place or check a problem's buffers, write what is asked for, and tell whether they fit."""
    path = args.models[0]
    capacity = None if args.capacity is None else parse_size(args.capacity)
    check_paths(args, [] if args.output is None else [("-o", args.output)])
    progress("reading the problem")
    sheet = read_sheet(path)
    for warning in sheet.warnings:
        say("warning", warning)
    if args.check is not None:
        sheet = with_solution(sheet, args.check)
    progress("placing and verifying")
    limits = args.time_limit, args.hillclimb_max_iterations, args.exact_max_work
    problem = replace(sheet.problem, capacity=capacity)
    solution = solve(problem, args.tensor_allocator, *limits, progress)

    if solution.allocator == GIVEN and args.tensor_allocator != Options.tensor_allocator:
        say("note", "every buffer has an offset already, so the allocator had nothing to place.")
    name, texts = os.path.basename(path), {}
    if args.output is not None and solution.fits:
        texts[args.output] = csv_text(sheet, solution.offsets)
    if args.json is not None:
        texts[args.json] = json.dumps(solution_json(name, solution), indent=2) + "\n"
    if args.html is not None:
        from ..report.page import solution_page

        texts[args.html] = solution_page(name, solution)
    printed = texts.pop(STANDARD_OUTPUT, None)
    write_files({target: text.encode(errors="backslashreplace") for target, text in texts.items()})
    report = solution_text(name, solution, args.verbose_allocation)
    report += "\n" * bool(texts) + "".join(f"Wrote {printable(target)}\n" for target in texts)
    if printed is not None and args.verbose_allocation:
        aside(report)
    show(report if printed is None else printed)
    if not solution.fits:
        say("failed", shortfall(solution))
        if args.output is not None:
            say("note", "the solution was not written.")
    return solution.fits
