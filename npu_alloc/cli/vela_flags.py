"""Flags in Vela build scripts that have no counterpart here.

Most are accepted with a note. One that asks for a compiled model is
refused, so that a build never passes without the file that it expects.
"""

from __future__ import annotations

import argparse

from ..errors import InputError

_IGNORED_SWITCHES = (
    "--verbose-performance",
    "--verbose-cycle-estimate",
    "--verbose-config",
    "--verbose-graph",
    "--verbose-quantization",
    "--verbose-packing",
    "--verbose-tensor-purpose",
    "--verbose-tensor-format",
    "--verbose-high-level-command-stream",
    "--verbose-register-command-stream",
    "--verbose-operators",
    "--verbose-weights",
    "--show-subgraph-io-summary",
    "--timing",
    "--enable-debug-db",
    "--debug-force-regor",
    "--debug-force-legacy-core",
    "--force-symmetric-int-weights",
    *(f"--disable-{what}" for what in ("cascading", "buffering", "ifm-reuse", "chaining", "fwd")),
)
_IGNORED_VALUES = ("--max-block-dependency", "--recursion-limit")
_REFUSED_SWITCHES = ("--separate-io-regions",)
_REFUSED_VALUES = ("-o", "--output-dir", "--output-format", "--cop-format")


def add_to(parser: argparse.ArgumentParser) -> None:
    for flag in _IGNORED_SWITCHES + _REFUSED_SWITCHES:
        parser.add_argument(flag, dest=flag, action="store_const", const="", help=argparse.SUPPRESS)
    for flag in _IGNORED_VALUES + _REFUSED_VALUES:
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)


def check(args: argparse.Namespace) -> list[str]:
    """Refuse what must be refused, and give the notes on the rest."""
    given = {flag for flag, value in vars(args).items() if value is not None}
    for flag in _REFUSED_VALUES + _REFUSED_SWITCHES:
        if flag in given:
            raise InputError(
                f"{flag} asks for a compiled model, and this version only plans one. "
                "Leave the flag out; --json writes the plan."
            )
    return [
        f"{flag} is ignored: npu-alloc has no counterpart to it."
        for flag in _IGNORED_SWITCHES + _IGNORED_VALUES
        if flag in given
    ]
