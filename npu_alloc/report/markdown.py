"""This module writes a gate's result for a pull request or a job summary, for --markdown.

All that comes from the user lies in code, where a forge makes no link or mention of it. That
includes the names of passes, as it would take "#3" for one of its own numbers.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..records.findings import Verdict
from ..records.shared import SharedPlan
from ..support.text import counted, printable
from .explanation import short_explanation
from .shared import shared_summary
from .verdicts import COLUMNS, LEGEND, rows_of

_MOST_CHARACTERS = 60_000  # A comment on GitHub holds 65,536.


def markdown_report(verdicts: Sequence[Verdict], shared: SharedPlan | None = None) -> str:
    failed = [verdict for verdict in verdicts if verdict.excesses]
    if failed:
        outcome = f"{len(failed)} of {counted(len(verdicts), 'model')} failed"
    else:
        is_gated = any(row.is_gated for verdict in verdicts for row in rows_of(verdict))
        outcome = f"{counted(len(verdicts), 'model')} {'passed' if is_gated else 'planned'}"
    accelerators = dict.fromkeys(verdict.plan.target.accelerator.name for verdict in verdicts)
    lines = [f"## npu-alloc: {outcome}", "", *_table(verdicts), ""]
    text = "\n".join([*lines, f"Planned for {', '.join(accelerators)}. {_escaped(LEGEND)}", ""])
    if shared:
        text += "".join(f"{line}\n" for line in _fenced(shared_summary(shared)))
    for verdict in sorted(verdicts, key=lambda verdict: not verdict.excesses):
        details = "".join(f"{line}\n" for line in _details(verdict))
        if len(text) + len(details) > _MOST_CHARACTERS:
            return f"{text}\nThe details of the other models are in the log.\n"
        text += details
    return text


def _table(verdicts: Sequence[Verdict]) -> Iterator[str]:
    yield f"| Model | Figure | {' | '.join(COLUMNS)} |"
    yield "|---|---|--:|--:|--:|--:|--:|---|"
    for verdict in verdicts:
        for number, row in enumerate(rows_of(verdict)):
            *figures, result = map(_escaped, row.cells)
            cells = ["" if number else _code(verdict.name), row.area, *figures]
            yield f"| {' | '.join([*cells, f'**{result}**' if row.excesses else result])} |"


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
