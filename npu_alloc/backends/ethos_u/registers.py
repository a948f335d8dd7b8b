"""This module patches an encoded stream to set the registers that Vela's API cannot set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...lowering.arithmetic import OperandScaling, Rescale, Rounding
from .commands import Command, Kernel, Transfer

_HAS_DATA = 0x4000
_IFM_PRECISION, _BLOCKDEP = 0x0105, 0x012F
_OFM_SCALE, _OPA_SCALE, _OPB_SCALE = (_HAS_DATA | code for code in (0x024, 0x025, 0x026))
_OURS = _IFM_PRECISION, _BLOCKDEP, _OFM_SCALE, _OPA_SCALE, _OPB_SCALE
_KERNEL_STARTS = (2, 3, 5, 6)
_STOP, _DMA_START, _DMA_WAIT = 0x000, 0x010, 0x011


def with_our_registers(words: Sequence[int], commands: Sequence[Command]) -> list[int]:
    """Return the stream with our BLOCKDEP and scales, each written only where it changes.

    The encoder's BLOCKDEP is too large for inner stripes, and its scales are its own guess. It
    also lets a transfer start beside the last one, whichever bytes that uses.
    """
    kernels = (command for command in commands if isinstance(command, Kernel))
    transfers = (command for command in commands if isinstance(command, Transfer))
    running: Transfer | None = None
    from_encoder: dict[int, list[int]] = {}
    written: dict[int, list[int]] = {}
    result: list[int] = []
    for code, command in _split_commands(words):
        if code in _OURS:
            from_encoder[code] = command
            continue
        if command == [_DMA_WAIT]:
            running = None
        elif code == _DMA_START:
            before, running = running, next(transfers)
            result += [_DMA_WAIT] * bool(before and before.clashes_with(running))
        elif code == _STOP:
            result += [_DMA_WAIT] * bool(running)
        elif code in _KERNEL_STARTS:
            for register, setting in _settings(next(kernels), from_encoder).items():
                if written.get(register) != setting:
                    written[register] = setting
                    result += setting
        result += command
    return result


def _settings(kernel: Kernel, from_encoder: Mapping[int, list[int]]) -> dict[int, list[int]]:
    """Return the command that sets each of our registers that a kernel uses."""
    settings = {_IFM_PRECISION: from_encoder[_IFM_PRECISION]}
    settings[_BLOCKDEP] = [kernel.block_dependency << 16 | _BLOCKDEP]
    if scale := _output_scale(kernel):
        settings[_OFM_SCALE] = _scale_command(_OFM_SCALE, scale)
    elif kernel.work.is_elementwise:
        settings[_OFM_SCALE] = from_encoder[_OFM_SCALE]
    if kernel.work.kind in ("ADD", "SUB"):
        settings |= {code: from_encoder[code] for code in (_OPA_SCALE, _OPB_SCALE)}
    if scaling := kernel.arithmetic.operand_scaling:
        settings |= _operand_settings(scaling, settings[_IFM_PRECISION][0])
    return settings


def _operand_settings(scaling: OperandScaling, precision: int) -> dict[int, list[int]]:
    """OPA_SCALE serves whichever operand is rescaled. IFM_PRECISION says which, and how that is
    rounded."""
    first, second = scaling.rescales
    mode = 0 if first and second else 1 if first else 2
    rounding = 2 if scaling.rounding is Rounding.NATURAL else 0
    settings = {_IFM_PRECISION: [precision | (mode << 8 | rounding << 14) << 16]}
    for code, scale in zip((_OPA_SCALE, _OPB_SCALE), filter(None, scaling.rescales), strict=False):
        settings[code] = _scale_command(code, scale)
    return settings


def _scale_command(code: int, scale: Rescale) -> list[int]:
    return [scale.shift << 16 | code, scale.multiplier]


def _split_commands(words: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    stream = iter(words)
    for word in stream:
        yield word & 0xFFFF, [word, next(stream)] if word & _HAS_DATA else [word]


def _output_scale(kernel: Kernel) -> Rescale | None:
    """Return OFM_SCALE, or None for a convolution or an ADD or SUB that the encoder scales."""
    if kernel.work.kind != "AVERAGE_POOL_2D":
        return kernel.arithmetic.rescale
    window = kernel.work.window
    if window.taps == 1 or window.is_padded:
        return Rescale()  # With padding, the hardware divides by itself.
    return kernel.arithmetic.rescale or Rescale.reciprocal(window.taps, bits=32)
