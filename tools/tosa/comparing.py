"""This module compiles one TOSA graph with both compilers, in the reference configuration."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from npu_alloc import Options, VerificationError, compile_model, plan, verify_model
from npu_alloc.precompiled.pricing import price_streams
from npu_alloc.support import child_process
from tflite_frontend.model.raw import RawModel, as_model

from ..generated.comparing import TARGET, VELAS_FLAGS


@dataclass(frozen=True)
class Figures:
    scratch: int
    cycles: int
    """One cost model prices the command streams of both compilers."""
    flash: int

    @classmethod
    def of(cls, commands: bytes, constants: bytes, scratch: int) -> Figures:
        model = as_model(RawModel(commands, constants, scratch, 0, [[], [], []]), [[], [], []])
        return cls(scratch, price_streams(model, TARGET).cycles, len(commands) + len(constants))

    @classmethod
    def of_file(cls, data: bytes) -> Figures:
        with np.load(io.BytesIO(data)) as file:
            commands, constants = (file[key].tobytes() for key in ("cmd_data", "weight_data"))
            return cls.of(commands, constants, int(file["scratch_shape"][0]))


@dataclass(frozen=True)
class Comparison:
    velas_size: Figures
    velas_default: Figures
    """This is what ExecuTorch gets from Vela."""
    smallest: Figures
    default: Figures


def compare(data: bytes, verifies: bool = True) -> Comparison:
    def ours(options: Options) -> Figures:
        compiled = compile_model(plan(data, TARGET, options))
        if verifies:
            verify_model(compiled, runs=2)
        return Figures.of_file(compiled.data)

    smallest, default = ours(Options(optimise="Size")), ours(Options())
    try:
        size, speed = (Figures.of_file(by_vela(data, way)) for way in ("Size", "Performance"))
    except VerificationError as error:  # Vela's stream has a kernel that the hardware lacks.
        raise child_process.CallFailed(str(error)) from None
    return Comparison(size, speed, smallest, default)


def by_vela(
    data: bytes, strategy: str = "Performance", flags: Sequence[str] = VELAS_FLAGS
) -> bytes:
    """Return Vela's raw file, or raise `CallFailed`."""
    return child_process.call(
        _by_vela, data, [f"--optimise={strategy}", "--output-format=raw", *flags]
    )


def _by_vela(data: bytes, flags: Sequence[str]) -> bytes:
    main = import_module("ethosu.vela.vela").main
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tosa")).write_bytes(data)
        if main([str(path), "--output-dir", folder, *flags]):
            raise RuntimeError("Vela refuses the graph")
        return Path(folder, "model_vela.npz").read_bytes()
