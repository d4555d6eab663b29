"""Conversion is judged against exact arithmetic on Python's own numbers."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import graphdsl
from graphdsl.diagnostics import DiagnosticError
from graphdsl.ir import arrays, dtypes

ALL = [dtypes.BY_NAME[name] for name in dtypes.NAMES]
NUMERIC = [dtype for dtype in ALL if dtype.kind in ("int", "quantized", "float", "complex")]
EDGES = [
    2**bits + step
    for bits in (1, 3, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
    for step in (-1, 0, 1)
]
INTEGERS = [0, *EDGES, *(-edge for edge in EDGES)]
FLOATS = [
    0.1,
    -0.5,
    2.0,
    6.9,
    7.0,
    500.0,
    7e4,
    2.0**31,
    1e18,
    1e39,
    1e-60,
    math.inf,
    -math.inf,
    math.nan,
]


def expected(number, dtype):
    """Returns a predicate on the converted number, or None if there must be an error."""
    if dtype.kind in ("int", "quantized"):
        info = ml_dtypes.iinfo(dtype.numpy)
        fits = (
            math.isfinite(number) and number == int(number) and info.min <= int(number) <= info.max
        )
        return (lambda found: found == number) if fits else None
    info = ml_dtypes.finfo(dtype.numpy)
    if not math.isfinite(number):
        has_inf = "fn" not in dtype.name
        has_it = dtype.name != "float4_e2m1fn" if math.isnan(number) else has_inf
        return (lambda found: repr(found.real) == repr(number)) if has_it else None
    exponent = max(math.frexp(number)[1] - 1, info.minexp)
    spacing = Fraction(2) ** (int(exponent) - int(info.nmant))
    nearest = round(Fraction(number) / spacing) * spacing
    if abs(nearest) > float(info.max) or (isinstance(number, int) and nearest != number):
        return None
    return lambda found: found == float(nearest)


def assert_converts(value, number, dtype):
    if is_right := expected(number, dtype):
        (found,) = arrays.to_lists(arrays.convert(value, dtype))
        assert is_right(found), (value, dtype, found)
    else:
        with pytest.raises(DiagnosticError, match="does not fit"):
            pytest.fail(f"{value!r} became {arrays.convert(value, dtype)!r}")


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_a_float_is_rounded_and_nothing_else_changes(dtype):
    for number in INTEGERS + FLOATS:
        assert_converts([number], number, dtype)
    for source in (item for item in NUMERIC if item.kind != "quantized"):
        for number in INTEGERS if source.kind == "int" else FLOATS:
            if expected(number, source):
                array = np.array([number]).astype(source.numpy)
                assert_converts(array, array.tolist()[0].real, dtype)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([0.5, 16777217], "float32"),
        ([1j, 2**53 + 1], "complex128"),
        ([123456789012345678.0], "int64"),
        ([2**60 + 1, 1j], "int64"),
        ([complex(math.inf, 1e39)], "complex64"),
        (np.r_[np.zeros(1 << 19, int), 16777217], "float32"),
        (np.array([16777217], ">i4"), "float32"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "float64"),
        ([True], "float32"),
        ([1], "bool"),
    ],
)
def test_a_hidden_change_is_refused(value, dtype):
    with pytest.raises(DiagnosticError):
        arrays.convert(value, dtypes.BY_NAME[dtype])


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("123456789012345678.0", "int64", None),
        ("1000000000000000001.0", "int64", None),
        ("1.00000000000000000001", "int32", None),
        ("1.00000000000000000001", "float32", 1),
        ("123456789012345678", "int64", 123456789012345678),
        ("1e18", "int64", 10**18),
        ("16777217", "float32", None),
        ("16777217.0", "float32", 16777216),
        ("1e999", "float64", None),
    ],
)
def test_specs_and_json_files_are_read_alike(tmp_path, text, dtype, value):
    (tmp_path / "c.json").write_text(text)
    sources = [f"value: {text}", "value: $p", "file: c.json"]
    for source in [*sources, f'value: "{text}"'] if "float" in dtype else sources:
        spec = tmp_path / "spec.yaml"
        spec.write_text(
            f"params: {{p: {text}}}\nconstants: {{c: {{{source}, dtype: {dtype}}}}}\noutputs: [c]"
        )
        if value is None:
            with pytest.raises(graphdsl.SpecError, match="value-does-not-fit"):
                graphdsl.build(spec)
        else:
            assert graphdsl.build(spec).run()["c"].item() == value


def test_feeds_and_weights_are_not_rounded_from_integers():
    spec = graphdsl.Spec(
        inputs={"x": "float32[1]"},
        variables={"w": {"shape": [1]}},
        outputs={"y": {"op": "AddV2", "x": "x", "y": "w"}},
    )
    graph, odd = graphdsl.build(spec), np.array([16777217])
    with pytest.raises(graphdsl.RunError, match="invalid-feed"):
        graph.run({"x": odd})
    with pytest.raises(graphdsl.SpecError, match="invalid-weights"):
        graph.run({"x": [0]}, weights={"w": odd})
    assert graph.run({"x": odd - 1})["y"] == [2**24]


@pytest.mark.parametrize("kind", [object, "U3", "S3", float])
def test_an_empty_array_keeps_its_shape(kind):
    for dtype in (dtypes.STRING, dtypes.INT32):
        assert arrays.convert(np.empty((0, 2), kind), dtype).shape == (0, 2)
        assert arrays.convert([np.empty((0, 2), kind)] * 3, dtype).shape == (3, 0, 2)
