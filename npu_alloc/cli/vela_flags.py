"""Flags in Vela build scripts that have no counterpart here.

Most are accepted with a note. One that asks for another kind of file is
refused, so that a build never passes without the file that it expects.
"""

from __future__ import annotations

import argparse

from ..errors import InputError

_IGNORED_SWITCHES = (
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
_IGNORED_VALUES = ("--recursion-limit",)
_REFUSED_SWITCHES = ("--separate-io-regions",)
_ONLY_VALUES = {"--output-format": "tflite", "--cop-format": "COP1"}


def add_to(parser: argparse.ArgumentParser) -> None:
    for flag in _IGNORED_SWITCHES + _REFUSED_SWITCHES:
        parser.add_argument(flag, dest=flag, action="store_const", const="", help=argparse.SUPPRESS)
    for flag in (*_IGNORED_VALUES, *_ONLY_VALUES):
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)


def check(args: argparse.Namespace) -> list[str]:
    """Refuse what must be refused, and give the notes on the rest."""
    given = {flag: value for flag, value in vars(args).items() if value is not None}
    for flag in (*_ONLY_VALUES, *_REFUSED_SWITCHES):
        if flag in given and (
            flag in _REFUSED_SWITCHES or given[flag].lower() != _ONLY_VALUES[flag].lower()
        ):
            raise InputError(
                f"{f'{flag} {given[flag]}'.strip()} asks for a form that npu-alloc does not "
                "write. Leave the flag out to get a .tflite file for TFLite Micro, as COP1."
            )
    return [
        f"{flag} is ignored: npu-alloc has no counterpart to it."
        for flag in _IGNORED_SWITCHES + _IGNORED_VALUES
        if flag in given
    ]
