"""This module handles Vela's abbreviations, and its flags that have no counterpart here.

A flag that cannot affect the result is accepted with a note. One that asks for another kind of
file is refused, so that a build never passes without the file that it expects.
"""

from __future__ import annotations

import argparse
from collections.abc import Collection, Sequence

from ..support.errors import InputError

_LISTINGS = (
    *("graph", "quantization", "packing", "tensor-purpose", "tensor-format", "operators"),
    *("high-level-command-stream", "register-command-stream", "weights"),
)
_NO_SUCH_LISTING = "npu-alloc has no such listing. --verbose-all prints those that it has"
# Flag -> why it changes nothing.
_IGNORED_SWITCHES = {
    **{f"--verbose-{name}": _NO_SUCH_LISTING for name in _LISTINGS},
    "--show-subgraph-io-summary": _NO_SUCH_LISTING,
    "--timing": "--verbose-progress gives the time of each stage",
    "--enable-debug-db": "npu-alloc writes no debug database. --json has the whole plan",
    "--debug-force-regor": "npu-alloc has one core",
    "--debug-force-legacy-core": "npu-alloc has one core",
    "--disable-chaining": "npu-alloc never chains operations",
    "--disable-fwd": "npu-alloc never uses the fast weight decoder",
}
_IGNORED_VALUES = {"--recursion-limit": "the depth of a model needs no recursion"}
_REFUSED_SWITCHES = ("--separate-io-regions",)
_SOFTMAX_RANGE = "--experimental-softmax-int16-neg-exp-range"
# Flag -> the ways to write its default, which is all that we do.
_ONLY_VALUES = {
    "--cop-format": ("COP1",),
    _SOFTMAX_RANGE: ("10", "10.0"),
}
# Those of Vela's flags that begin like one of our own, each with its shortest form there.
_CROWDED = {
    "--optimise": "--op",
    "--config": "--con",
    "--memory-mode": "--me",
    "--max-block-dependency": "--ma",
    "--timing": "--ti",
    "--help": "--he",
    "--ignore-ops": "--i",
    _SOFTMAX_RANGE: "--ex",
}


def add_to(parser: argparse.ArgumentParser) -> None:
    for flag in (*_IGNORED_SWITCHES, *_REFUSED_SWITCHES):
        parser.add_argument(flag, dest=flag, action="store_const", const="", help=argparse.SUPPRESS)
    for flag in (*_IGNORED_VALUES, *_ONLY_VALUES):
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)


def spelt_out(words: Sequence[str], flags: Collection[str]) -> list[str]:
    """Spell out each abbreviation that is ambiguous here, such as --opt, as Vela reads it."""

    def full(word: str) -> str:
        start, equals, value = word.partition("=")
        for flag, shortest in _CROWDED.items():
            if start not in flags and start.startswith(shortest) and flag.startswith(start):
                return f"{flag}{equals}{value}"
        return word

    end = words.index("--") if "--" in words else len(words)
    return [*map(full, words[:end]), *words[end:]]


def require_no_debug_database(args: argparse.Namespace) -> None:
    """In Vela's place, a build may look for the file."""
    if vars(args)["--enable-debug-db"] is not None and args.models:
        raise InputError("npu-alloc writes no debug database. Leave out --enable-debug-db.")


def check(args: argparse.Namespace) -> list[str]:
    """Refuse what must be refused, and give the notes on the rest."""
    given = {flag: value for flag, value in vars(args).items() if value is not None}
    for flag in (flag for flag in (*_ONLY_VALUES, *_REFUSED_SWITCHES) if flag in given):
        if given[flag].lower() not in map(str.lower, _ONLY_VALUES.get(flag, ())):
            ours = "a COP1 stream, with the inputs and outputs in its scratch"
            raise InputError(
                f"{f'{flag} {given[flag]}'.strip()} asks for a form that npu-alloc does not "
                "write. Leave the flag out to get "
                f"{'the softmax of the reference kernels' if flag == _SOFTMAX_RANGE else ours}."
            )
    reasons = _IGNORED_SWITCHES | _IGNORED_VALUES
    return [f"{flag} is ignored: {reason}." for flag, reason in reasons.items() if flag in given]
