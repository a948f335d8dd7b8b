"""This module compiles an ExecuTorch export's partitions, from command lines meant for Vela."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tflite_frontend import ModelError
from tflite_frontend.tosa.reader import main_block

from ..constraints.options import BALANCED
from ..support.errors import DoesNotFitError, InputError, VerificationError
from . import vela_flags
from .arguments import first_given, options_of, parse_arguments
from .command import carry_out
from .failing import DONE, value_of
from .jobs import Habits

_PROBE_INPUT = "probe_ifm"
_LIMITS = ("max", "max_cycles", "arena_cache_size")


class PartitionCompiler:
    """A `PartitionCompiler` has the `main` of Vela's module. Its caller ignores what that returns,
    and would load the file of the partition before, so every failure is an exception."""

    def __init__(self, vela: Any, flags: Sequence[str]) -> None:
        self._vela: Any = vela._vela if isinstance(vela, PartitionCompiler) else vela
        self._flags, self._calls = list(flags), 0
        options_of(parse_arguments(["partition.tosa", *flags]))  # A slip is no reason to use Vela.

    def main(self, argv: Sequence[str]) -> int:
        if _is_probe(argv[-1]):
            return int(self._vela.main(list(argv)) or DONE)
        self._calls += 1
        try:
            status = self._compile([*argv, *self._flags])
        except (InputError, VerificationError) as error:
            reason = str(error).removeprefix(f"{argv[-1]}: ").partition(". ")[0].rstrip(".")
            self._hand_over(argv, reason)
        else:
            if status != DONE:
                raise DoesNotFitError(
                    f"partition {self._calls} of the export fails a budget or a baseline, as the "
                    "lines above say. Raise that limit, or shrink the model."
                )
        return DONE

    def check_was_called(self) -> None:
        if not self._calls:
            warnings.warn(
                "npu-alloc compiled nothing. Put to_edge_transform_and_lower inside the block, "
                "with an EthosUPartitioner and a quantised model.",
                stacklevel=4,
            )

    def _compile(self, words: Sequence[str]) -> int:
        args = parse_arguments(words)
        # ExecuTorch's memory mode for a U65 sizes the cache, which is no wish for speed.
        if args.optimise is None and not first_given(args, _LIMITS):
            args.optimise = BALANCED
        vela_flags.require_no_debug_database(args)
        return carry_out(args, Habits())

    def _hand_over(self, argv: Sequence[str], reason: str) -> None:
        unheeded = f", without {' '.join(self._flags)}" * bool(self._flags)
        warnings.warn(
            f"npu-alloc hands partition {self._calls} to Vela{unheeded}. The reason: {reason}.",
            stacklevel=3,
        )
        name = os.path.splitext(os.path.basename(argv[-1]))[0]
        path = os.path.join(value_of("--output-dir", argv) or "output", f"{name}_vela.npz")
        with suppress(FileNotFoundError):
            os.remove(path)  # ExecuTorch may use one folder for every partition.
        cause = None
        try:
            has_failed = bool(self._vela.main(list(argv)))
        except (Exception, SystemExit) as error:
            has_failed, cause = True, error
        if has_failed or not os.path.exists(path):
            raise InputError(
                f"neither npu-alloc nor Vela can compile partition {self._calls} of the export. "
                f"npu-alloc's reason: {reason}. Vela's is in the lines above. Correct the compile "
                "spec, or keep that operator out of the partition."
            ) from cause


def _is_probe(path: str) -> bool:
    """ExecuTorch tries a large transpose by itself, and cuts it up if that fails. Vela is left to
    answer, so that it can still take the partition."""
    with suppress(OSError, ModelError), open(path, "rb") as file:
        return main_block(file.read()).texts("Inputs") == [_PROBE_INPUT]
    return False
