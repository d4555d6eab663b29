import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.model import Input
from graphdsl.serving import json_replies, json_tensors
from graphdsl.serving.rest_errors import RestError


def read(body, **inputs):
    kinds = {name: Input(TensorId(name), dtypes.BY_NAME[t], None) for name, t in inputs.items()}
    return json_tensors.read_inputs(json_tensors.parse(body.encode()), kinds)


def write(in_rows=False, **outputs):
    return json_tensors.dump(json_replies.write_outputs(outputs, in_rows)).decode()


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [
        ('{"instances": [[1, 2.5]]}', "float32", [[1, 2.5]]),
        ('{"instances": [{"x": 1}, {"x": 2}]}', "int8", [1, 2]),
        (' {"inputs": 3, "other": 1} trailing', "int32", 3),
        ('{"inputs": {"x": [[], []]}}', "int32", [[], []]),
        ('{"inputs": [NaN, Infinity, -Infinity]}', "float64", [np.nan, np.inf, -np.inf]),
        ('{"inputs": [NaN, Infinity, -Infinity]}', "float32", [np.nan, np.inf, -np.inf]),
        ('{"inputs": [3.4028235e38, 1e-60]}', "float32", [np.finfo(np.float32).max, 0]),
        ('{"inputs": [16777216, -16777218, 16777217.0]}', "float32", [2**24, -(2**24) - 2, 2**24]),
        ('{"inputs": [16777217, 1e39]}', "float64", [2**24 + 1, 1e39]),
        ('{"inputs": [18446744073709551615, 1]}', "uint64", [2**64 - 1, 1]),
        ('{"inputs": [9007199254740993]}', "int64", [2**53 + 1]),
        ('{"inputs": [true, false]}', "bool", [True, False]),
        ('{"instances": [{"b64": "/wA="}, "é\\u0000"]}', "string", [b"\xff\0", b"\xc3\xa9\0"]),
        ('{"inputs": {"b64": "YQ"}}', "string", b"a"),
    ],
)
def test_reads(body, dtype, expected):
    (array,) = read(body, x=dtype)
    wanted = np.array(expected, dtypes.BY_NAME[dtype].numpy)
    np.testing.assert_array_equal(array, wanted, strict=True)


def test_rows_of_several_inputs_are_stacked():
    body = '{"instances": [{"b": "p", "a": [1, 2]}, {"a": [3, 4], "b": "q"}]}'
    a, b = read(body, a="int32", b="string")
    assert (a.tolist(), b.tolist()) == ([[1, 2], [3, 4]], [b"p", b"q"])


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("[1]", "int32"),
        ("{}", "int32"),
        ('{"inputs": 1, "instances": [1]}', "int32"),
        ('{"instances": []}', "int32"),
        ('{"instances": 1}', "int32"),
        ('{"instances": [1, {"x": 1}]}', "int32"),
        ('{"instances": [{"x": 1}, 1]}', "int32"),
        ('{"instances": [{"x": 1, "y": 1}]}', "int32"),
        ('{"inputs": {"y": 1}}', "int32"),
        ('{"inputs": [[1], [1, 2]]}', "int32"),
        ('{"inputs": [[1], 2]}', "int32"),
        ('{"inputs": {"x": 1, "y": 1}}', "int32"),
        ('{"instances": [{"x": 1}, {"x": 1, "y": 1}]}', "int32"),
        ('{"instances": [{}]}', "int32"),
        ('{"instances": [1], "x": 2}', "int32"),
        ('{"inputs": [1e39]}', "float32"),
        ('{"instances": [Infinity, -1e39]}', "float32"),
        ('{"inputs": 1e999}', "float64"),
        ('{"inputs": [0.5, 16777217]}', "float32"),
        ('{"instances": [{"x": -1700000001}]}', "float32"),
        ('{"inputs": 9007199254740993}', "float64"),
        ('{"inputs": 1' + "0" * 39 + "}", "float32"),
        ('{"inputs": "\\udc80"}', "string"),
        ('{"inputs": 1.0}', "int32"),
        ('{"inputs": true}', "int32"),
        ('{"inputs": 2147483648}', "int32"),
        ('{"inputs": 300}', "uint8"),
        ('{"inputs": -1}', "uint64"),
        ('{"inputs": 1}', "bool"),
        ('{"inputs": [null]}', "float32"),
        ('{"inputs": [true]}', "float32"),
        ('{"inputs": 1' + "0" * 400 + "}", "float32"),
        ('{"inputs": 1' + "0" * 5000 + "}", "float32"),
        ('{"inputs": ' + "[" * 40 + "]" * 40 + "}", "float32"),
        ('{"inputs": ' + "[" * 100_000, "float32"),
        ('{"inputs": 1}', "string"),
        ('{"inputs": "\\ud800"}', "string"),
        ('{"inputs": [{"b64": "a*b="}]}', "string"),
        ('{"inputs": [{"b64": "é"}]}', "string"),
        ('{"inputs": [{"b64": "YQ==", "more": 1}]}', "string"),
    ],
    ids=lambda value: value[:40],
)
def test_refuses(body, dtype):
    with pytest.raises(RestError) as raised:
        read(body, x=dtype)
    assert raised.value.status == 400


@pytest.mark.parametrize("body", ['{"inputs": [1]}', '{"instances": [1]}'])
def test_several_inputs_need_names(body):
    with pytest.raises(RestError, match="a, b"):
        read(body, a="int32", b="int32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint16", "complex64"])
def test_dtypes_that_rest_cannot_carry(dtype):
    with pytest.raises(RestError) as as_input:
        read('{"inputs": 1}', x=dtype)
    with pytest.raises(RestError) as as_row:
        read('{"instances": [1]}', x=dtype)
    with pytest.raises(RestError) as as_output:
        write(y=np.zeros(1, dtypes.BY_NAME[dtype].numpy))
    assert [e.value.status for e in (as_input, as_row, as_output)] == [501, 400, 400]


def test_floats_have_six_digits_or_nine():
    values = np.float32([0.1, 3, 1 / 3, np.nan, np.inf, -np.inf, -0.0])
    assert write(y=values) == '{"outputs": [0.1, 3.0, 0.333333343, NaN, Infinity, -Infinity, -0.0]}'


def test_several_outputs_by_row_and_by_column():
    outputs = {"n": np.int64([1, 2]), "raw_bytes": np.array([b"\xff", b""], object)}
    first, second = {"b64": "/w=="}, {"b64": ""}
    assert json.loads(write(True, **outputs)) == {
        "predictions": [{"n": 1, "raw_bytes": first}, {"n": 2, "raw_bytes": second}]
    }
    assert json.loads(write(**outputs)) == {"outputs": {"n": [1, 2], "raw_bytes": [first, second]}}


def test_bytes_that_are_not_text_come_back_as_base64():
    strings = np.array([b"\xff", "é".encode()], object)
    assert json.loads(write(y=strings)) == {"outputs": [{"b64": "/w=="}, "é"]}


@pytest.mark.parametrize("outputs", [{"a": np.zeros(())}, {"a": np.zeros(1), "b": np.zeros(2)}])
def test_rows_need_a_common_first_axis(outputs):
    with pytest.raises(RestError, match="Tensor name"):
        write(True, **outputs)


@given(st.data(), st.sampled_from([d for d in json_tensors.CARRIED if d is not dtypes.STRING]))
def test_what_is_written_reads_back_exactly(data, dtype):
    array = data.draw(npst.arrays(dtype.numpy, npst.array_shapes(min_dims=0, max_side=3)))
    (again,) = read(write(y=array).replace("outputs", "inputs"), x=dtype.name)
    np.testing.assert_array_equal(again, array, strict=True)
