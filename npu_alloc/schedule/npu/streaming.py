"""This module says why a program's first passes cannot take their input in bands."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.ir.striping import MAX_PASSES, PLAIN

from ...liveness.requirements import Requirements
from ...lowering.streaming import cannot_stream
from .chains import UNLIMITED, Chain, Cut

_BANDS_IN_A_SMALL_INPUT = 8  # A kernel or two can span all of a smaller one, and no harm is done.


def check_can_stream(chains: Sequence[Chain], requirements: Requirements) -> None:
    """Raise `InputError` unless one cascade can hold the receiver and all the input's readers."""
    for chain in chains:
        if chain.streaming and (obstacle := _obstacle(chain, chain.streaming, requirements)):
            index = chain.passes[chain.streaming.start].operation.writes[0].tensor
            options = requirements.options
            remedy = "" if options.cascades else "Allow cascades, or leave out --stream-input"
            raise cannot_stream(requirements.program.tensors[index], index, obstacle, remedy)


def _obstacle(chain: Chain, passes: range, requirements: Requirements) -> str | None:
    program, first, last = requirements.program, passes[0], passes[-1]
    tensor = chain.passes[first].operation.writes[0].tensor
    readers = [item for item in program.passes if tensor in item.operation.tensors][1:]
    if not requirements.options.cascades:
        return f"{requirements.options.what_bars_cascades} allows no stripes"
    if not chain.has_stripes:
        return f"it has a single row, which {readers[0].name} needs whole"
    if last >= len(chain.passes):
        after = program.passes[program.passes.index(chain.passes[-1]) + 1]
        if after in readers:
            return f"{after.name} needs all of it at once"
        return f"{readers[-1].name} still reads it after {after.name}, which cannot run in stripes"
    for member in chain.members[first : last + 1]:
        if any(reach.tensor == tensor and not reach.is_row_wise for reach in member.reads):
            return f"{member.item.name} does not read it row by row"
    if not any(estimate.first == first for estimate in chain.estimates(last, UNLIMITED)):
        return f"its readers up to {readers[-1].name} fit in no cascade of {MAX_PASSES} passes"
    step = chain.step(Cut(first, last, chain.heights(first, last, PLAIN)[0]))
    if step.parts[tensor].rows >= chain.rows[first] and len(step.bands) > _BANDS_IN_A_SMALL_INPUT:
        return f"{readers[-1].name} needs its first rows until the last have arrived"
    return None
