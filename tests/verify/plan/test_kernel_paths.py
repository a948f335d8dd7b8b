"""Stripes keep away from the functions of CMSIS-NN that compute otherwise, whatever the kernels."""

import pytest

from npu_alloc import VerificationError
from npu_alloc.schedule.cpu import stripe_padding
from npu_alloc.target.tflm.builds import KERNELS
from tests.support.cpu import on_cpu
from tests.support.firmware import ROW_HAZARDS, WIDE, flat


def heights(plan):
    """Return the rows that each copy makes of the operator that feeds the model's last."""
    wanted, (graph,) = plan.model.subgraphs[0].operators[-2], plan.rewrite.written.subgraphs
    copies = (op for op in graph.operators if op.kind == wanted.kind)
    shapes = (graph.tensors[op.outputs[0]].shape for op in copies)
    return [shape[1] for shape in shapes if shape[3] == WIDE]


@pytest.mark.sampled(len(KERNELS))
@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("name", ROW_HAZARDS)
def test_the_planner_avoids_them_and_the_verifier_would_notice(monkeypatch, name, kernels):
    plan = on_cpu(ROW_HAZARDS[name], kernels=kernels, max_extra_macs=100)
    assert min(heights(plan)) in (2, 3)
    monkeypatch.setattr(stripe_padding, "needs_two_rows", lambda op, tensors: False)
    with pytest.raises(VerificationError, match="CMSIS-NN would run"):
        on_cpu(ROW_HAZARDS[name], kernels=kernels, max_extra_macs=100)


def test_a_kernel_of_one_row_that_is_safe_keeps_its_stripes_of_one_row():
    plan = on_cpu(flat(lambda g, x: g.conv(x, WIDE, (1, 5))), max_extra_macs=100)
    assert min(heights(plan)) == 1
