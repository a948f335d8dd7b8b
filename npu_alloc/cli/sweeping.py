"""This module finds the plans that a page offers, and writes the command that gives each.

A budget, a target or a baseline can change which plans a search finds, and would overrule the
flags that pick one. So the plans are those of a run without them, and that run is the command.
"""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tflite_frontend import Model

from ..constraints.options import Options
from ..pipeline.planning import plan_model
from ..records.plan import Outcome, Plan
from ..report.tradeoff import needs_cache_size
from ..support.progress import Progress
from ..target.description import Target
from .arguments import OPTIONS, TARGET_FLAGS, flag_of
from .flags import make_parser

_PICK_A_PLAN = ("optimise", "max_cycles", "sweep")
_KEPT = (
    *("accelerator_config", *TARGET_FLAGS, *OPTIONS),
    *("ignore_ops", "lanes", "no_lanes", "max_block_dependency"),
)


def has_limits(target: Target, options: Options) -> bool:
    return bool(options.budgets or options.max_cycles) or _without_a_goal(target) != target


def free_front(plan: Plan, model: Model, options: Options, progress: Progress) -> Sequence[Outcome]:
    """Plan the model again without limits, and list its plans from the smallest to the fastest."""
    if plan.is_precompiled:
        return ()
    options = replace(options, budgets={}, max_cycles=None, sweep=True)
    return plan_model(plan.model_path, model, _without_a_goal(plan.target), options, progress).front


def _without_a_goal(target: Target) -> Target:
    """A dedicated cache keeps its size, which is the hardware's."""
    return target if target.has_dedicated_cache else replace(target, arena_cache_size=None)


def command_for(args: argparse.Namespace, plan: Plan) -> str:
    """Write the run's command with only the flags that decide which plans there are."""
    words = ["npu-alloc", *(os.path.join(".", p) if p[0] == "-" else p for p in args.models)]
    defaults = vars(make_parser().parse_args([]))
    replaced = *_PICK_A_PLAN, *["arena_cache_size"] * (not needs_cache_size(plan))
    for name in _KEPT:
        if name not in replaced and (value := getattr(args, name)) != defaults[name]:
            for one in value if isinstance(value, list) else [value]:
                words += _words(name, one)
    return " ".join(map(_quoted, words))


def _words(name: str, value: object) -> Iterator[str]:
    if name == "disable":
        yield flag_of(f"disable_{value}")
    elif value is True:
        yield flag_of(name)
    elif str(value).startswith("-"):
        yield f"{flag_of(name)}={value}"
    else:
        yield from (flag_of(name), str(value))


def _quoted(word: str) -> str:
    """Quote a word for this system's shell. What cannot be shown or pasted is spelt as bytes."""
    if os.name == "nt":  # No name of a file has a double quote there.
        return word if shlex.quote(word) == word else f'"{word}"'
    if word.isprintable():
        return shlex.quote(word)
    plain = set(range(ord(" "), ord("~") + 1)) - set(b"'\\!")
    spelt = "".join(chr(b) if b in plain else f"\\{b:03o}" for b in os.fsencode(word))
    return f"$'{spelt}'"
