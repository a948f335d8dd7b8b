"""This package writes --html: one page that holds its own styles, script and data."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from ...problems.solution import Solution
from ...records.findings import Verdict
from ...records.shared import SharedPlan
from ..tradeoff import Sweep
from .drawing import drawing_data, front_data
from .markup import Html, tag
from .sections import body_of
from .shared import shared_body
from .solution import solution_body, solution_data

_SCRIPTS = (
    *("basics", "time", "view", "plot", "map", "passes", "front", "search", "table", "main"),
)


def html_page(verdict: Verdict, sweep: Sweep) -> str:
    data = drawing_data(verdict.plan) | front_data(verdict.plan, sweep)
    return _document(verdict.plan.model_name, body_of(verdict, sweep), data)


def shared_page(shared: SharedPlan, verdicts: Sequence[Verdict]) -> str:
    return _document(", ".join(shared.names), shared_body(shared, verdicts), drawing_data(shared))


def solution_page(name: str, solution: Solution) -> str:
    return _document(name, solution_body(name, solution), solution_data(solution))


def _document(title: str, body: Html, data: object) -> str:
    style = _asset("page.css")
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} - npu-alloc"),
        tag("style", Html(style)),
    )
    # Without a "<", no name can end the element.
    values = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    data = tag("script", Html(values), type="application/json", id="data")
    scripts = data, tag("script", Html(script))
    return f"<!doctype html>\n{tag('html', head, tag('body', body, *scripts), lang='en').text}\n"


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
