"""A layer's channels are scaled all at once, exactly as each would be by itself."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from npu_alloc.lowering.arithmetic import Rescale, Unsupported, channel_rescales


@given(st.lists(st.floats(0, 1 << 30, exclude_max=True), min_size=1, max_size=8))
@example([0.0, 1 - 2**-33, 2**-32, 2**-32 - 2**-70, 2**-33, 0.5 + 2**-32, 5e-324])
def test_all_channels_at_once_equal_each_by_itself(factors):
    found = map(Rescale, *(column.tolist() for column in channel_rescales(np.array(factors))))
    assert list(found) == list(map(Rescale.of, factors))


@pytest.mark.parametrize("factor", [-1.0, 2.0**30, np.inf, np.nan])
def test_one_factor_out_of_range_refuses_the_layer(factor):
    with pytest.raises(Unsupported, match="out of range"):
        channel_rescales(np.array([0.5, factor, 0.25]))
