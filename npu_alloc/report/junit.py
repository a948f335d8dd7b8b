"""This module writes --junit: a test suite for each model, with a test for each figure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..records.findings import CYCLES, Failure, Verdict
from ..support.errors import DoesNotFitError
from ..support.text import printable
from .explanation import short_explanation
from .tradeoff import time_scope
from .verdicts import COLUMNS, Row, rows_of

_RUN = "npu-alloc"


def junit_report(
    verdicts: Sequence[Verdict], failures: Sequence[Failure] = (), notes: Sequence[str] = ()
) -> str:
    root = Element("testsuites", name="npu-alloc")
    for verdict in verdicts:
        suite = SubElement(root, "testsuite", name=printable(verdict.name))
        suite.extend(_case(verdict, row) for row in rows_of(verdict))
        if verdict.warnings:  # Most viewers show only cases, and not a suite's own output.
            suite.append(_remark(verdict.name, "Warnings", "skipped", verdict.warnings))
        if remarks := (*verdict.warnings, *verdict.notes):
            SubElement(suite, "system-out").text = _text(remarks)
    for failure in failures:
        name = failure.name or _RUN
        tag = "failure" if isinstance(failure.error, DoesNotFitError) else "error"
        suite = SubElement(root, "testsuite", name=printable(name))
        suite.append(_remark(name, "Plan", tag, [failure.message]))
    if notes:
        SubElement(root, "testsuite", name=_RUN).append(_remark(_RUN, "Notes", "skipped", notes))
    for group in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    for suite in root:
        suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}\n'


def _case(verdict: Verdict, row: Row) -> Element:
    case = Element("testcase", classname=printable(verdict.name), name=row.area, time="0")
    if row.excesses:
        lines = [line for excess in row.excesses for line in excess.lines()]
        if verdict.explanation and row.excesses[0].is_in_sram:
            lines += ["", *short_explanation(verdict.plan, verdict.explanation)]
        failure = SubElement(case, "failure", message=printable(lines[0]), type=row.cells[-1])
        failure.text = _text(lines)
    elif not row.is_gated:
        SubElement(case, "skipped", message="No budget or baseline gates it.")
    figures = [f"{column}: {cell}" for column, cell in zip(COLUMNS, row.cells, strict=True)]
    figures += [time_scope(verdict.plan)] if row.area == CYCLES else []
    SubElement(case, "system-out").text = _text(figures)
    return case


def _remark(suite: str, name: str, tag: str, lines: Sequence[str]) -> Element:
    case = Element("testcase", classname=printable(suite), name=name, time="0")
    SubElement(case, tag, message=printable(lines[0])).text = _text(lines)
    return case


def _text(lines: Iterable[str]) -> str:
    """Join lines, and spell out the control characters that XML cannot hold."""
    return "\n".join(map(printable, lines))
