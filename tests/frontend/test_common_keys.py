"""`when` and `device` mean the same wherever they stand."""

import pytest

from graphdsl import Builder, check, ops
from graphdsl.support import limits


@pytest.mark.parametrize(
    ("value", "is_kept"),
    [("0", False), ("0.0", False), ("no", False), ("false", False), ("2", True), ("yes", True)],
)
def test_when_has_one_reading(shop, value, is_kept):
    text = f"""
        params: {{count: {value}}}
        inputs: {{x: "float32[]"}}
        variables:
          v: {{shape: [], when: $count}}
          w: {{shape: [], when: {value}}}
        nodes:
          y: {{op: Neg, x: x}}
          by_param: {{op: Abs, x: v, when: $count}}
          literal: {{op: Abs, x: w, when: {value}}}
    """
    nodes = shop.nodes(text)
    assert [name in nodes for name in ("v", "w", "by_param", "literal")] == [is_kept] * 4
    assert shop.found(text) == []


def test_a_list_in_when_keeps_a_variable_as_it_keeps_a_node(shop):
    nodes = shop.nodes("""
        params: {layers: [8]}
        variables: {v: {shape: [], when: $layers}}
        nodes: {y: {op: Neg, x: v, when: $layers}}
    """)
    assert {"v", "y"} <= set(nodes)


def test_a_variable_that_is_left_out_is_not_unused(shop):
    assert shop.found("variables: {v: {shape: [], when: 0}}\nnodes: {y: {op: Neg, x: 1}}") == []


@pytest.mark.parametrize("when", ["2", "$('yes')"])
def test_nodes_are_counted_by_the_same_reading(shop, when):
    text = f"""
        subgraphs: {{part: {{inputs: [x], outputs: {{x: {{op: Neg, x: x}}}}}}}}
        nodes: {{y: {{use: part, x: 1, repeat: {limits.NODES + 1}, when: "{when}"}}}}
    """
    (found,) = shop.check(text)
    assert found.message.startswith("this makes at least")


@pytest.mark.parametrize("line", [4, 5, 7, 8])
def test_a_malformed_device_is_reported_where_it_is_written(shop, line):
    devices = ["/jbo:worker/CPU:0" if at == line else "/task:0" for at in (4, 5, 7, 8)]
    text = """
        subgraphs:
          part:
            inputs: [x]
            variables: {w: {shape: [], device: "%s"}}
            nodes: {y: {op: Mul, x: {op: Neg, x: x}, y: w, device: "%s"}}
        nodes:
          a: {use: part, x: 1.0, device: "%s"}
          b: {op: Neg, x: {op: Abs, x: a}, device: "%s"}
    """
    assert shop.found(text % tuple(devices)) == [(line, "invalid-device")]


def test_a_builders_scope_does_not_hide_a_malformed_device():
    b = Builder()
    with b.scope("part", device="/task:0"):
        b.add(ops.Neg(x=1.0, device="/jbo:worker/CPU:0"))
    assert [found.code for found in check(b.spec())] == ["invalid-device"]


def test_a_when_that_needs_a_runtime_size_is_reported_on_it(shop):
    text = 'inputs: {x: "float32[batch]"}\nnodes: {y: {op: Neg, x: x, when: "$([batch])"}}'
    assert [(d.code, d.column) for d in shop.check(text)] == [("runtime-size", 34)]
