"""This module runs every check of a placement.

The checks share the planner's records, but none of its liveness, overlap or row arithmetic. A
failed check raises `VerificationError`, which names the check and gives the evidence.
"""

from tflite_frontend.ir.program import Program

from ...constraints.resolved import ResolvedConstraints
from ...records.placement import Placement
from ...target.description import Target
from .offsets import check_offsets, check_region
from .replay import replay
from .rules import check_banks, check_tensor_rules
from .storage import check_storage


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
