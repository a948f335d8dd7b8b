"""What a firmware must know of the file that a plan is written as. It needs no encoder."""

from __future__ import annotations

from ..records.findings import Deployment
from ..records.plan import Plan
from ..support.model_names import about_model
from ..target.tflm.kernels import missing_kernel, resolver_method
from .backend import backend_for
from .writable import check_sizes_are_known, check_target_is_writable


def deployment_of(plan: Plan) -> Deployment:
    check_sizes_are_known(plan)
    model = plan.model
    if not plan.is_precompiled:
        check_target_is_writable(plan.target)
        with about_model(plan.model_name):
            model = backend_for(plan.target).container(plan)
    every = [(op, graph) for graph in model.subgraphs for op in graph.operators]
    methods = {op.label: resolver_method(op) for op, _ in every}
    methods |= {op.label: None for op, graph in every if missing_kernel(op, graph)}
    return Deployment(
        runtime_bytes=plan.runtime_bytes,
        scratch_bytes=plan.arena.size.scratch,
        persistent_bytes=plan.arena.size.persistent,
        operators=tuple(sorted(methods.items())),
    )
