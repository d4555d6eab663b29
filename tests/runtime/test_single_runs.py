"""A graph too large to optimize for one run gives the same values by every route."""

import numpy as np

import graphdsl
from graphdsl.runtime import running
from tests import support


def test_run_freezing_and_export_agree_with_stock_tensorflow(tf, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_MOST_NODES_TO_OPTIMIZE_ONCE", 0)
    nodes = {f"h{i + 1}": {"use": "std.dense", "x": f"h{i}", "units": 3} for i in range(3)}
    nodes["shift"] = {"op": "AssignAddVariableOp", "resource": "offset", "value": 2.0}
    nodes["shift"]["after"] = ["offset/assign"]
    nodes["y"] = {"op": "AddV2", "x": "h3", "y": "offset"}
    spec = graphdsl.Spec(
        inputs={"h0": "float32[batch, 3]"},
        variables={"offset": {"init": 1.0}},
        nodes=nodes,
        init=["shift"],
        outputs=["y"],
    )
    graph, x, allow = graphdsl.build(spec), np.eye(3, dtype=np.float32), ["untrained-weights"]
    expected = support.stock_run(tf, graph.to_bytes(), "y:0", {"h0:0": x}, ["init"])
    frozen = graphdsl.build(spec, freeze=True, allow=allow)
    for model in (graph, frozen, graphdsl.build(graph.export(tmp_path, allow=allow))):
        np.testing.assert_allclose(model.run({"h0": x})["y"], expected, rtol=1e-6)
