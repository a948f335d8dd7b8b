"""This module writes a gate's result for a pull request or a job summary, for --markdown.

All that comes from the user lies in code, where a forge makes no link or mention of it. That
includes the names of passes, as it would take "#3" for one of its own numbers.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..records.findings import Failure, Verdict
from ..records.shared import SharedPlan
from ..support.text import counted, printable, shortened
from .explanation import short_explanation
from .shared import shared_summary
from .verdicts import COLUMNS, LEGEND, rows_of

_MOST_CHARACTERS = 60_000  # A comment on GitHub holds 65,536.
_LONGEST_ERROR = 2000  # A message may quote a name of any length.


def markdown_report(
    verdicts: Sequence[Verdict],
    shared: SharedPlan | None = None,
    failures: Sequence[Failure] = (),
    notes: Sequence[str] = (),
) -> str:
    lines = [f"## npu-alloc: {_outcome(verdicts, failures)}"]
    if verdicts:
        names = dict.fromkeys(verdict.plan.target.accelerator.name for verdict in verdicts)
        legend = _escaped(" ".join(LEGEND))
        lines += ["", *_table(verdicts, failures), "", f"Planned for {', '.join(names)}. {legend}"]
    if notes:
        lines += _fenced(f"Note: {text}" for text in notes)
    text = "".join(f"{line}\n" for line in lines)
    if shared:
        text += "".join(f"{line}\n" for line in _fenced(shared_summary(shared)))
    ranked = sorted(verdicts, key=lambda verdict: (not verdict.excesses, not verdict.warnings))
    for section in (*map(_error, failures), *map(_details, ranked)):
        details = "".join(f"{line}\n" for line in section)
        if len(text) + len(details) > _MOST_CHARACTERS:
            return f"{text}\nThe details of the other models are in the log.\n"
        text += details
    return text


def _outcome(verdicts: Sequence[Verdict], failures: Sequence[Failure]) -> str:
    if not all(failure.name for failure in failures):
        return "the run failed"
    models = counted(len(verdicts) + len(failures), "model")
    is_gated = any(row.is_gated for verdict in verdicts for row in rows_of(verdict))
    outcome = f"{models} {'passed' if is_gated else 'planned'}"
    if failed := len(failures) + sum(bool(verdict.excesses) for verdict in verdicts):
        outcome = f"{failed} of {models} failed"
    warnings = sum(len(verdict.warnings) for verdict in verdicts)
    return outcome + f", with {counted(warnings, 'warning')}" * bool(warnings)


def _error(failure: Failure) -> Iterator[str]:
    if failure.name:
        yield from ("", f"### {_code(failure.name)}")
    yield from _fenced([f"Error: {shortened(failure.message, _LONGEST_ERROR)}"])


def _table(verdicts: Sequence[Verdict], failures: Sequence[Failure]) -> Iterator[str]:
    yield f"| Model | Figure | {' | '.join(COLUMNS)} |"
    yield "|---|---|--:|--:|--:|--:|--:|---|"
    for verdict in verdicts:
        for number, row in enumerate(rows_of(verdict)):
            *figures, result = map(_escaped, row.cells)
            cells = ["" if number else _code(verdict.name), row.area, *figures]
            yield f"| {' | '.join([*cells, f'**{result}**' if row.excesses else result])} |"
    for failure in failures:
        yield f"| {_code(failure.name)} |{' - |' * len(COLUMNS)} **error** |"


def _details(verdict: Verdict) -> Iterator[str]:
    lines = [line for excess in verdict.excesses for line in excess.lines()]
    lines += [f"Warning: {text}" for text in verdict.warnings]
    lines += [f"Note: {text}" for text in verdict.notes]
    if lines or verdict.explanation:
        yield from ("", f"### {_code(verdict.name)}")
    if lines:
        yield from _fenced(lines)
    if verdict.explanation:
        yield from _fenced(short_explanation(verdict.plan, verdict.explanation))


def _fenced(lines: Iterable[str]) -> list[str]:
    text = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return ["", f"{fence}text", text, fence]


def _code(text: str) -> str:
    """Format a name as code. Backticks cannot hold a bar in a table, so it may need HTML."""
    if re.fullmatch(r"\w([\w./ -]*\w)?", text := printable(text)):
        return f"`{text}`"
    return f"<code>{''.join(c if c.isalnum() else f'&#{ord(c)};' for c in text)}</code>"


def _escaped(text: str) -> str:
    return text.replace("~", "\\~")
