import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdsl.ir import dtypes
from graphdsl.ir.graph import Tensor
from graphdsl.views import tensor_difference
from graphdsl.views.tensor_difference import describe


def tensor(values, dtype="float32", shape=None):
    kind = dtypes.BY_NAME[dtype]
    array = np.array(values, kind.numpy)
    return Tensor(kind, array.shape if shape is None else shape, array.reshape(-1))


@pytest.mark.parametrize(
    ("old", "new", "dtype", "expected"),
    [
        ([[1, 2], [3, 4]], [[1, 2.5], [1, 4]], "float32", "2 (3.0 -> 1.0 at [1, 0])"),
        ([1, 2], [1, 2.5], "bfloat16", "1 of 2 values differs; the largest difference is 0.5"),
        ([0.0, 1], [-0.0, 1], "float16", "only in the sign of zero (0.0 -> -0.0 at [0])"),
        ([0.0, 1], [-0.0, 2], "float64", "2 of 2 values differ; the largest difference is 1 "),
        ([1, 1], [9, math.nan], "float32", "the largest difference is inf (1.0 -> nan at [1])"),
        ([math.inf], [-math.inf], "float32", "the largest difference is inf"),
        ([-(2**63)], [2**63 - 1], "int64", f"the largest difference is {2**64 - 1} "),
        ([2**62], [2**62 + 1], "int64", "the largest difference is 1 "),
        ([1], [255], "uint8", "the largest difference is 254 "),
        ([-8], [7], "int4", "the largest difference is 15 "),
        ([0j], [3 + 4j], "complex64", "the largest difference is 5 "),
        ([True, True], [True, False], "bool", "the first is true -> false at [1]"),
        ([b"a", b"b\0"], [b"a", b"b"], "string", 'the first is "b\\u0000" -> "b" at [1]'),
        (1, 3, "int32", "1 -> 3 (a difference of 2)"),
        ([1, 2], [[1, 2]], "int32", "int32[2] -> int32[1, 2]"),
    ],
)
def test_says_how_values_differ(old, new, dtype, expected):
    assert expected in describe(tensor(old, dtype), tensor(new, dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "complex128"])
def test_nan_equals_nan(dtype):
    assert describe(tensor([math.nan, 1], dtype), tensor([-math.nan, 1], dtype)) is None


def test_a_terabyte_of_one_value_is_never_expanded():
    shape = (1 << 19, 1 << 19)
    assert describe(tensor([], shape=shape), tensor([0, 0], shape=shape)) is None
    text = describe(tensor([1], shape=shape), tensor([1, 1, 3], shape=shape))
    assert text.startswith(f"{2**38 - 2:,} of {2**38:,} values differ; the largest difference is 2")


@settings(max_examples=60)
@given(*[st.lists(st.integers(-3, 3), max_size=12)] * 2)
def test_short_forms_compare_as_their_expansions(old, new):
    def expanded(values):
        return np.array((values + (values[-1:] or [0]) * 12)[:12])

    gaps = abs(expanded(old) - expanded(new))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensor_difference, "_CHUNK", 5)
        text = describe(tensor(old, "int32", (12,)), tensor(new, "int32", (12,)))
    if gaps.any():
        assert text.startswith(f"{np.count_nonzero(gaps)} of 12 ")
        assert f"is {gaps.max()} (" in text and text.endswith(f"at [{gaps.argmax()}])")
    else:
        assert text is None
