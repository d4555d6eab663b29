"""JSON in pieces, against Python's codec and NumPy. The pieces are made tiny."""

import json
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from graphdsl.serving import json_pieces, json_replies
from graphdsl.serving.rest_errors import RestError
from tests.serving.test_json_tensors import read, write

TEXT = st.text('[]{},:"\\ aé\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)
SIZES = st.integers(1, 40)
SHAPES = npst.array_shapes(min_dims=0, max_dims=3, max_side=4)


@contextmanager
def pieces_of(size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_pieces, "WHOLE_BYTES", 0)
        patch.setattr(json_pieces, "PIECE_BYTES", size)
        patch.setattr(json_replies, "PIECE_VALUES", size)
        yield


def through(text):
    return json.loads(json_pieces.encode(json_pieces.decode(text.encode())))


@given(VALUES, SIZES, st.sampled_from([None, 3]))
def test_any_value_is_read_and_written_as_a_whole_would_be(value, size, indent):
    with pieces_of(size):
        assert through(json.dumps({"a": value}, indent=indent)) == {"a": value}


@given(VALUES, SIZES, st.data())
def test_damaged_text_is_judged_as_a_whole_would_be(value, size, data):
    text = json.dumps([value, 1])
    at = data.draw(st.integers(1, len(text) - 1))
    for new in ("", *'[]{},:"\\ 1'):
        for damaged in (text[:at] + new + text[at:], text[:at] + new + text[at + 1 :]):
            with pieces_of(size):
                try:
                    expected = json.JSONDecoder().raw_decode(damaged)[0]
                except ValueError:
                    with pytest.raises(RestError, match="JSON Parse error"):
                        json_pieces.decode(damaged.encode())
                else:
                    assert through(damaged) == expected


@given(SHAPES, SIZES)
def test_tensors_keep_their_shape_and_order(shape, size):
    a = np.arange(np.prod(shape, dtype=int) * 3).reshape(3, *shape)
    b = np.array([b"p", b"]", b'"'], object)
    columns = {"a": a.tolist(), "b": ["p", "]", '"']}
    rows = [{"a": x, "b": y} for x, y in zip(*columns.values(), strict=True)]
    with pieces_of(size):
        for request in ({"inputs": columns}, {"instances": rows}):
            found = read(json.dumps(request), a="int64", b="string")
            np.testing.assert_array_equal(found[0], a, strict=True)
            np.testing.assert_array_equal(found[1], b, strict=True)
        assert write(a=a, b=b) == json.dumps({"outputs": columns})
        assert write(True, a=a, b=b) == json.dumps({"predictions": rows})


@pytest.mark.parametrize("ragged", [[[1, 2], [3]], [[1], 2], [1, [2]], [[], [1]], [[[1]], [1]]])
def test_ragged_lists_are_refused_wherever_they_are_cut(ragged):
    for size in range(1, 16):
        for request in ({"inputs": ragged}, {"instances": [{"x": row} for row in ragged]}):
            with pieces_of(size), pytest.raises(RestError, match="differ in size"):
                read(json.dumps(request), x="int32")


@pytest.mark.parametrize("row", ["1", "[1]", '{"x":1}'])
def test_a_large_body_takes_little_memory(row):
    body = '{"instances": [' + ",".join([row] * (200_000 // len(row))) + "]}"
    with pieces_of(2048):
        tracemalloc.start()
        try:
            write(True, y=read(body, x="int32")[0])
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 10 * len(body)
