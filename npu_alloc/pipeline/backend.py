"""A `Backend` is all that differs between kinds of target, and `backend_for` picks one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model

from ..lowering.model import LoweredModel
from ..records.plan import FilePart, KernelOrigin, Plan
from ..records.request import Request
from ..schedule.search import C, Search
from ..support.progress import Progress
from ..target.accelerators import CPU
from ..target.description import Target
from ..target.memory import Area
from ..verify.plan.checks import Derivation


def backend_for(target: Target) -> Backend:
    """Import only the backend that the target needs, so that the command starts quickly."""
    if target.accelerator == CPU:
        from .cpu import CpuBackend

        return CpuBackend()
    from .ethos_u import EthosUBackend

    return EthosUBackend()


class Planner(Search[C]):
    """A `Planner` is a search that can also turn its candidates into plans."""

    @abstractmethod
    def derivation(self, candidate: C) -> Derivation | None:
        """Return what the verifier checks, or None if the runtime does the placing itself."""

    @abstractmethod
    def draft(self, candidate: C) -> Plan:
        """Return a plan that has the candidate's figures, with an estimate of its file."""

    def lacking_room(self, candidate: C) -> int | None:
        """Return the runtime's share of a candidate's arena, if the arena's bank has no room for
        it. A search that counts that share itself never offers such a candidate."""
        return None

    def least_sram(self) -> int:
        """Return about the SRAM that the smallest plan uses, as quickly as the target allows."""
        return self.draft(self.smallest()).outcome.used[Area.SRAM.value]

    @abstractmethod
    def finish(self, candidate: C) -> Plan:
        """Return the draft with its notes, and with the size of its file if a budget holds that."""


@frozen
class WrittenFile:
    data: bytes
    tensor_indices: Mapping[int, int] | None
    """This maps tensor ids to indices in the file. It is None for a file with no offline plan."""
    cpu_positions: Mapping[tuple[int, int], int]
    origins: Mapping[tuple[int, int], tuple[KernelOrigin, ...]] = field(default_factory=dict)
    npu_constants: Sequence[FilePart] = ()


class Backend(ABC):
    first_stage: str
    """--verbose-progress gives this name to lowering and to setting the search up."""
    ignored_options: tuple[str, ...]
    other_targets: str
    """The ignored options are meant for these targets, as a note to the user says."""
    is_quick_to_write = False
    """Writing a file is so quick that the command always does it, to report exact figures."""

    @abstractmethod
    def lower(self, request: Request) -> LoweredModel:
        """Turn the model's operators into the passes that the target runs."""

    @abstractmethod
    def planner(self, request: Request, lowered: LoweredModel) -> Planner[Any]:
        """Set up the search for a schedule and a placement of those passes."""

    @abstractmethod
    def container(self, plan: Plan) -> Model:
        """Return the model that a plan is written as, without encoding anything."""

    @abstractmethod
    def write(self, plan: Plan, max_block_dependency: int, progress: Progress) -> WrittenFile:
        """Encode a plan as the bytes of a file."""

    @abstractmethod
    def check_arena(self, written: Model, plan: Plan) -> None:
        """Check that a file which was read back asks for the arena that the plan reports."""

    def require_codec(self) -> None:
        """Raise `InputError` if `write` needs a package that is not installed."""
        return

    def file_bound(self, plan: Plan) -> int | None:
        """Return an upper bound on the file's size if the codec is missing, or else None."""
        return None

    def measure(self, plan: Plan, data: bytes, progress: Progress) -> Plan:
        """Add to a plan what the runtime says of its file, if that can run on this host."""
        return plan
