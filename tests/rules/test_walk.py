"""Waivers, silence downstream of an error, and which function bodies are checked."""

from dataclasses import replace

import pytest

from graphdsl import registry, rules
from graphdsl.diagnostics import NOWHERE, Report
from graphdsl.edit.assembler import Assembler
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir import dtypes
from graphdsl.ir.graph import (
    AttrDeclaration,
    AttrVariable,
    Function,
    Graph,
    Node,
    Result,
    Shape,
    TensorId,
    Versions,
)
from graphdsl.ir.model import Model


@pytest.fixture
def add():
    return Assembler(Graph(Versions(registry.GRAPH_VERSION)), "", NOWHERE)


def checked(graph):
    report, inference = Report(), ShapeInference(graph)
    inference.verify()
    failed = rules.check(Model(graph, "m"), inference, "cpu", report, lambda *_: False)
    return [d.code for d in report.diagnostics], failed


def test_findings_name_every_code_that_a_graph_needs_waived(add):
    x = add.placeholder(dtypes.INT32, (3,))
    add.add("GatherV2", add.add("RealDiv", x, x, name="half"), 3, 0, name="last")
    graph = add.graph
    assert checked(graph) == (["no-kernel"], {"half", "last"})

    for found in list(rules.findings(Model(graph, "m"), ShapeInference(graph), "cpu")):
        graph.nodes[found.node.name] = replace(found.node, allow=(found.code,))
    assert graph.nodes["last"].allow == ("index-out-of-range",)
    assert checked(graph) == ([], set())


def test_nodes_that_tensorflow_refuses_or_does_not_know_are_left_alone(add):
    x = add.placeholder(dtypes.FLOAT32, (3,))
    add.add("GatherV2", add.add("MatMul", x, x), -1, 0)
    add.graph.nodes["odd"] = Node("odd", "NoSuchOp", (x,))
    add.graph.nodes["bare"] = Node("bare", "RealDiv", (x, x))
    assert checked(add.graph) == ([], set())


def halving(dtype, **fields):
    nodes = {
        "x": Node("x", "Placeholder", (), {"dtype": dtype, "shape": Shape(None)}),
        "y": Node("y", "RealDiv", (TensorId("x"), TensorId("x")), {"T": dtype}),
    }
    return Function("halve", ["x"], nodes, [Result("y", dtype, TensorId("y"))], **fields)


def test_a_body_is_checked_once_it_is_called(add):
    x, graph = add.placeholder(dtypes.INT32, (3,)), add.graph
    graph.functions["halve"] = halving(dtypes.INT32)
    assert checked(graph) == ([], set())
    graph.nodes["call"] = Node("call", "halve", (x,))
    assert checked(graph) == (["no-kernel"], set())


def test_a_generic_body_has_no_dtypes_to_check(add):
    x, graph = add.placeholder(dtypes.FLOAT32, (3,)), add.graph
    graph.functions["halve"] = halving(AttrVariable("T"), generics={"T": AttrDeclaration("type")})
    graph.nodes["call"] = Node("call", "halve", (x,), {"T": dtypes.FLOAT32})
    assert checked(graph) == ([], set())
