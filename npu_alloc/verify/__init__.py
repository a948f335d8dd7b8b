"""Independent checks of a finished plan.

Nothing here shares liveness, overlap or row arithmetic with the planner, only its records.
A failed check raises `VerificationError`, which names the check and gives the evidence.
"""

from tflite_frontend.program import Program

from ..constraints.terms import Terms
from ..records.placement import Placement
from ..target.description import Target
from .offsets import check_offsets, check_region
from .replay import replay
from .rules import check_banks, check_claims
from .storage import check_storage


def verify(
    placement: Placement, original: Program, terms: Terms, target: Target, cpu_alignment: int
) -> None:
    """`original` is the program before any pass was moved or any copy left out."""
    for region in placement.regions:
        check_offsets(region.ranges.problem, region.offsets)
        check_region(region, target)
    check_banks(placement, terms)
    claims = list(terms.claims_in(original))
    check_storage(placement, claims, cpu_alignment)
    check_claims(placement, claims, original)
    replay(placement, [claim.tensor for claim in claims if claim.rule.preserve])
