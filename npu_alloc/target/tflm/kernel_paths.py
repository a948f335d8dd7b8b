"""CMSIS-NN can give other values for a one-row stripe of an operator than for the whole of it.

It picks a function by shapes and options, of which stripes change only the height and the padding.
The padding never changes the choice: the functions for 1x1 and for depthwise 3x3 kernels ask for
no more than such a kernel can have. A height of 1 changes it for 8-bit convolutions, and for
operators that broadcast, whose functions for one row are right. Pools and pads have one function
each. An original of one row has no stripes, so it keeps whichever function it had.
"""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.model.graph import DataType, Operator, Tensor


def needs_two_rows(op: Operator, tensors: Sequence[Tensor]) -> bool:
    """Return whether a stripe of one row could take a CMSIS-NN path that gives wrong values. The
    operator must slide over an image, and its shapes must agree with its options."""
    result = tensors[op.outputs[0]]
    if op.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or result.dtype is not DataType.INT8:
        return False
    source, weights = (tensors[index] for index in op.present_inputs[:2])
    (_, _, columns, depth), (_, height, width, last) = source.shape, weights.shape
    is_pointwise = width == 1 and op.options.get("dilation_h_factor", 1) == 1
    if height > 1 or op.options.get("dilation_w_factor", 1) > 1 or is_pointwise:
        return False
    # One row of what is left may go to `arm_convolve_1_x_n_s8`, or to its twin for int4 weights.
    if op.kind == "DEPTHWISE_CONV_2D":
        # On Helium one channel runs as a convolution. The runtime sizes its scratch without
        # setting the stride, so any stride can get the 1xN function's smaller buffer.
        return depth == 1 and last > 1
    stride = op.options["stride_w"]
    if stride * depth % 4:
        return False
    if last != depth:  # Groups do not run as 1xN, but some releases size their scratch as if so.
        return True
    # The 1xN function pads wrongly, or gives up, unless its windows end where the row does, or go
    # one column at a time along a row that is as wide as they are.
    ends_with_the_row = (result.shape[2] - 1) * stride + width == columns
    return not ends_with_the_row and (stride > 1 or width > columns)
