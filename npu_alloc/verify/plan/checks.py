"""This module runs every check of a placement.

The checks share the planner's records, but none of its liveness, overlap or row arithmetic. A
failed check raises `VerificationError`, which names the check and gives the evidence.
"""

from collections.abc import Iterable
from typing import NamedTuple

from tflite_frontend.ir.program import Program
from tflite_frontend.model.graph import Model

from ...constraints.resolved import ResolvedConstraints
from ...records.placement import Placement
from ...records.request import Request
from ...target.description import Target
from .offsets import check_offsets, check_region
from .replay import replay
from .rewrites import check_rewrite
from .rules import check_banks, check_tensor_rules
from .storage import check_storage


class Derivation(NamedTuple):
    """A `Derivation` has the forms that a program took on its way to a placement."""

    lowered: Program
    rewritten: Program
    """This is the program after passes were moved and copies left out."""
    placement: Placement
    striped: Model | None = None
    """This is the written model, if it runs some of the original's operators in stripes."""


def verify_derivations(derivations: Iterable[Derivation], request: Request) -> None:
    """Check each step from the lowered program to the placement. Repeats are checked once."""
    distinct = {id(one.placement): one for one in derivations}.values()
    for one in {id(one.rewritten): one for one in distinct}.values():
        check_rewrite(one.lowered, one.rewritten)
    constraints, alignment = request.constraints, request.options.cpu_tensor_alignment
    for one in distinct:
        # The rules for an operator cover the temporaries of its stripes too.
        placed = one.placement.schedule.program
        has_stripes = any(item.is_stripe for item in placed.passes)
        ruled = placed if one.striped or has_stripes else one.lowered
        verify_placement(one.placement, ruled, constraints, request.target, alignment)
        if one.striped or has_stripes:
            from . import same_rows  # Few plans for an NPU need it.

            if one.striped:
                same_rows.check_same_rows(request.model, one.striped)
            else:
                same_rows.check_stock_stripes(one.rewritten, placed)


def verify_placement(
    placement: Placement,
    original: Program,
    constraints: ResolvedConstraints,
    target: Target,
    cpu_alignment: int,
) -> None:
    """Check a placement. `original` is the program before any pass was moved or removed."""
    for region in placement.regions:
        check_offsets(region.ranges.problem, region.offsets)
        check_region(region, target)
    check_banks(placement, constraints)
    tensor_rules = list(constraints.tensor_rules_in(original))
    check_storage(placement, tensor_rules, cpu_alignment)
    check_tensor_rules(placement, tensor_rules, original)
    replay(placement, [entry.tensor for entry in tensor_rules if entry.rule.preserve])
