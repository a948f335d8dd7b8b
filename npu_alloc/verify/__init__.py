"""Independent checks of a finished plan.

Nothing here shares liveness, overlap or row arithmetic with the planner, only its records.
A failed check raises `VerificationError`, which names the check and gives the evidence.
"""

from ..records import Placement
from ..target.description import Target
from .offsets import check_offsets, check_region
from .replay import replay
from .storage import check_storage


def verify(placement: Placement, target: Target, cpu_alignment: int) -> None:
    for region in placement.regions:
        check_offsets(region.ranges.problem, region.offsets)
        check_region(region, target)
    check_storage(placement, cpu_alignment)
    replay(placement)
