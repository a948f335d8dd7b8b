"""This module compiles an ExecuTorch export's partitions, from command lines meant for Vela."""

from __future__ import annotations

import argparse
import io
import re
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from tflite_frontend import ModelError
from tflite_frontend.model.limits import MAX_FILE_BYTES
from tflite_frontend.tosa.reader import main_block

from ..constraints.options import BALANCED
from ..support.errors import DoesNotFitError, InputError, VerificationError
from ..support.files import read_bytes, write_files
from . import vela_flags
from .arguments import first_given, options_of, parse_arguments
from .command import carry_out
from .failing import DONE, value_of
from .flags import UsageError
from .jobs import Habits

_PROBE_INPUT = "probe_ifm"
_LIMITS = ("max", "max_cycles", "arena_cache_size")
_GATES = ("max", "max_cycles", "baseline")
_SET_BY_EXECUTORCH = (
    *("accelerator_config", "config", "system_config", "memory_mode"),
    *("output", "output_dir", "output_format"),
)


class PartitionCompiler:
    """A `PartitionCompiler` has the `main` of Vela's module. Its caller ignores what that returns,
    and would load the file of the partition before, so every failure is an exception."""

    def __init__(self, vela: Any, flags: Sequence[str]) -> None:
        self._vela: Any = vela._vela if isinstance(vela, PartitionCompiler) else vela
        self._flags = [re.sub(r"^(--[\w-]+) +", r"\1=", flag) for flag in flags]
        self._gate = first_given(_own_arguments(self._flags), _GATES)
        self._count = 0

    def main(self, argv: Sequence[str]) -> int:
        source = Path(next(word for word in reversed(argv) if word.endswith(".tosa")))
        data = read_bytes(source, "graph", MAX_FILE_BYTES)
        if _is_probe(data):
            return int(self._vela.main(list(argv)) or DONE)
        self._count += 1
        result = Path(value_of("--output-dir", argv) or "output", f"{source.stem}_vela.npz")
        result.unlink(missing_ok=True)
        # Every partition has the same name, and reports and baselines must tell them apart.
        path = str(source.with_name(f"partition_{self._count}.tosa"))
        write_files({path: data})
        words = [*(word for word in argv if word != str(source)), f"--output={result}", path]
        try:
            status = _compile([*words, *self._flags])
        except (InputError, VerificationError) as error:
            if isinstance(error, InputError) and self._flags and _can_compile(words):
                result.unlink()
                raise  # Our own flags are at fault, and Vela is no remedy for that.
            self._hand_over(argv, result, str(error).removeprefix(f"{path}: ").partition(". ")[0])
        else:
            if status != DONE:
                raise DoesNotFitError(
                    f"partition {self._count} of the export fails a budget or a baseline, as the "
                    "lines above say. Raise that limit, or shrink the model."
                )
        return DONE

    def check_was_called(self) -> None:
        if not self._count:
            warnings.warn(
                "npu-alloc compiled nothing. Put to_edge_transform_and_lower inside the block, "
                "with an EthosUPartitioner and a quantised model.",
                stacklevel=4,
            )

    def _hand_over(self, argv: Sequence[str], result: Path, cause: str) -> None:
        partition, reason = f"partition {self._count}", cause.rstrip(".")
        if self._gate:
            raise InputError(
                f"npu-alloc cannot compile {partition} of the export, and Vela would not hold it "
                f"to {self._gate}. The reason: {reason}. Leave that flag out to use Vela for it."
            )
        unheeded = f", without {' '.join(self._flags)}" * bool(self._flags)
        warnings.warn(
            f"npu-alloc hands {partition} to Vela{unheeded}. The reason: {reason}.", stacklevel=3
        )
        failure = None
        try:
            has_failed = bool(self._vela.main(list(argv)))
        except (Exception, SystemExit) as error:
            has_failed, failure = True, error
        if has_failed or not result.exists():
            raise InputError(
                f"neither npu-alloc nor Vela can compile {partition} of the export. npu-alloc's "
                f"reason: {reason}. Vela's is in the lines above. Correct the compile spec, or "
                "keep that operator out of the partition."
            ) from failure


def _own_arguments(flags: Sequence[str]) -> argparse.Namespace:
    """Check the flags of `use` before anything is exported."""
    args = parse_arguments(["partition.tosa", *flags])
    options_of(args)
    if len(args.models) > 1:
        raise UsageError(f"{args.models[1]!r} is no flag. Give each like --optimise=Size.")
    if flag := first_given(args, _SET_BY_EXECUTORCH):
        raise UsageError(f"ExecuTorch sets {flag}, from its compile spec or itself. Leave it out.")
    return args


def _compile(words: Sequence[str]) -> int:
    args = parse_arguments(words)
    # ExecuTorch's memory mode for a U65 sizes the cache, which is no wish for speed.
    if args.optimise is None and not first_given(args, _LIMITS):
        args.optimise = BALANCED
    vela_flags.require_no_debug_database(args)
    return carry_out(args, Habits())


def _can_compile(words: Sequence[str]) -> bool:
    quiet = io.StringIO()
    with suppress(InputError, VerificationError), redirect_stdout(quiet), redirect_stderr(quiet):
        return _compile(words) == DONE
    return False


def _is_probe(data: bytes) -> bool:
    """ExecuTorch tries a large transpose by itself, and cuts it up if that fails. Vela is left to
    answer, so that it can still take the partition."""
    with suppress(ModelError):
        return main_block(data).texts("Inputs") == [_PROBE_INPUT]
    return False
