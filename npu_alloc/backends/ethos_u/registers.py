"""This module patches an encoded stream to set the registers that Vela's API cannot set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...lowering.arithmetic import Rescale
from .commands import Command, Kernel, Transfer

_HAS_DATA = 0x4000
_BLOCKDEP, _OFM_SCALE = 0x012F, _HAS_DATA | 0x024
_KERNEL_STARTS = (2, 3, 5, 6)
_STOP, _DMA_START, _DMA_WAIT = 0x000, 0x010, 0x011


def with_our_registers(words: Sequence[int], commands: Sequence[Command]) -> list[int]:
    """Return the stream with our BLOCKDEP and OFM_SCALE, each written only where it changes.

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
        if code in (_BLOCKDEP, _OFM_SCALE):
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
            kernel = next(kernels)
            wanted = {_BLOCKDEP: [kernel.block_dependency << 16 | _BLOCKDEP]}
            if scale := _output_scale(kernel):
                wanted[_OFM_SCALE] = [scale.shift << 16 | _OFM_SCALE, scale.multiplier]
            elif kernel.work.is_elementwise:
                wanted[_OFM_SCALE] = from_encoder[_OFM_SCALE]
            for register, setting in wanted.items():
                if written.get(register) != setting:
                    written[register] = setting
                    result += setting
        result += command
    return result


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
    return Rescale.reciprocal(window.taps, bits=32)
