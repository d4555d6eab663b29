"""The duties that the editor takes over from every pass. Results are judged by running them."""

import textwrap
from dataclasses import replace

import pytest

from graphdsl import pipeline
from graphdsl.edit.editor import GraphEditor
from graphdsl.engine.session import Options
from graphdsl.ir import dtypes
from graphdsl.ir.graph import TensorId
from graphdsl.ir.traversal import upstream
from graphdsl.ir.uses import Uses
from graphdsl.passes.manager import edit_bodies
from graphdsl.runtime.running import Runner
from tests.passes.contract import checked


@pytest.fixture
def edited(tmp_path):
    """Returns the model of a spec after `edit` has seen each node whose name ends as given."""

    def edited(text, edit, ending="it"):
        (tmp_path / "a.yaml").write_text(textwrap.dedent(text))
        model, _, found = pipeline.analyze(tmp_path / "a.yaml")
        assert [d for d in found if d.severity == "error"] == []

        def each_body(editor):
            for node in editor.nodes():
                editor.uses.of(TensorId(node.name))  # so that the index has to be kept current
                if node.name.rpartition("_")[2] == ending:
                    edit(editor, node)
            fresh = Uses(editor.body.nodes)
            for name in editor.body.nodes:
                assert set(editor.uses.of(TensorId(name))) == set(fresh.of(TensorId(name)))
                found = [set(u.consumers(name, control=True)) for u in (editor.uses, fresh)]
                assert found[0] == found[1]

        return checked(lambda model, _: edit_bodies(model, each_body), model)

    return edited


def run(model, **feeds):
    with Runner(model, Options()) as runner:
        return {name: value.tolist() for name, value in runner.run(feeds).items()}


def bypass(editor, node):
    editor.replace_all_uses(TensorId(node.name), node.inputs[0])
    editor.remove(node)


def times_three(editor, node):
    editor.replace_node(node, [editor.assembler(node).add("Mul", editor.inputs(node)[0], 3.0)])


def seven(editor, node):
    editor.replace_node(node, [editor.assembler(node).constant(7.0)])


def inline(editor, node):
    editor.inline(node)


PLAIN = """
    inputs: {x: "float32[]"}
    nodes:
      it: {op: Neg, x: x, device: /CPU:0, allow: [cpu-fallback]}
      y: {op: Abs, x: it, attrs: {_class: ["loc:@it", "loc:@x"]}}
"""


def test_an_editor_that_changes_nothing_returns_the_same_graph(edited):
    graph = edited(PLAIN, seven, ending="nothing").graph
    editor = GraphEditor(graph)
    editor.assembler(graph.nodes["it"])
    assert editor.finish() == (graph, {})


def test_new_nodes_stand_before_their_owner_and_take_after_it(edited):
    model = edited(PLAIN, times_three)
    nodes = model.graph.nodes
    assert list(nodes) == ["x", "it/Mul/y", "it/Mul", "it", "y"]
    new = nodes["it/Mul"]
    assert (new.device, new.allow, new.origin.span().line) == ("/CPU:0", ("cpu-fallback",), 4)
    assert run(model, x=-2) == {"y": 6}


def test_a_removed_node_leaves_no_colocation_behind(edited):
    assert edited(PLAIN, bypass).graph.nodes["y"].attrs["_class"] == ("loc:@x",)


def test_a_node_that_is_still_read_cannot_be_removed(edited):
    with pytest.raises(ValueError, match="y still reads it"):
        edited(PLAIN, lambda editor, node: editor.remove(node))


def test_an_argument_cannot_be_removed(edited):
    text = """
        subgraphs: {f: {function: {}, inputs: {it: "float32[]"}, outputs: {y: {op: Neg, x: 1.0}}}}
        nodes: {y: {call: f, args: [{op: Neg, x: 1.0}]}}
    """
    with pytest.raises(ValueError, match="it is an argument of f"):
        edited(text, lambda editor, node: editor.remove(node))


def test_a_body_whose_names_look_generated_is_inlined(edited):
    text = """
        subgraphs:
          f:
            function: {}
            inputs: {x: "float32[]"}
            nodes: {NoOp: {op: Neg, x: x}, NoOp_1: {op: Square, x: NoOp}}
            outputs: [NoOp_1]
        nodes: {it: {call: f, args: [{op: Neg, x: 3.0}]}}
    """
    assert run(edited(text, inline)) == {"it": 9}


def test_the_model_follows_a_chain_of_moves(edited):
    text = """
        inputs: {x: "float32[]"}
        nodes:
          n: {op: Neg, x: x}
          a_it: {op: Identity, input: n}
          b_it: {op: Identity, input: a_it}
        signatures: {serving_default: {inputs: {v: x}, outputs: {w: b_it}}}
        tests: {t: {feed: {v: 1}, expect: {w: -1}}}
    """
    model = edited(text, bypass)
    assert list(model.graph.nodes) == ["x", "n"]
    assert model.signatures["serving_default"].outputs == model.tests[0].fetched
    assert run(model, v=2) == {"w": -2}


COUNTING = """
    variables: {n: {shape: []}}
    subgraphs:
      f:
        inputs: [n]
        nodes:
          add: {op: AssignAddVariableOp, resource: n, value: 1.0}
          it: {op: Identity, input: 5.0, after: add}
        outputs: {y: it}
    nodes:
      add: {op: AssignAddVariableOp, resource: n, value: 10.0}
      call: {op: StatefulPartitionedCall, args: {n: n}, f: f}
      it: {op: Identity, input: call, after: add}
      sum: {op: AddV2, x: it, y: 0.0}
      count: {op: ReadVariableOp, resource: n, after: it}
    outputs: [sum, count]
"""


def test_whatever_waited_for_a_removed_node_inherits_its_control_inputs(edited):
    model = edited(COUNTING, bypass)
    nodes = model.graph.nodes
    assert (nodes["sum"].control_inputs, nodes["count"].control_inputs) == (
        ("add",),
        ("add", "call"),
    )
    assert run(model) == {"sum": 5, "count": 11}


def fold_away(editor, node):
    editor.replace_all_uses(TensorId(node.name), editor.assembler(node).constant(7.0))
    editor.remove(node)


@pytest.mark.parametrize("edit", [seven, fold_away])
def test_an_input_that_is_no_longer_read_keeps_its_effects(edited, edit):
    text = """
        variables: {v: {init: 1.0}}
        nodes:
          bump: {op: AssignAddVariableOp, resource: v, value: 1}
          first: {op: Neg, x: 1.0, after: bump}
          idle: {op: Neg, x: 1.0}
          it: {op: AddV2, x: {op: Abs, x: first}, y: idle}
          y: {op: Mul, x: it, y: {op: ReadVariableOp, resource: v, after: it}}
        outputs: [y]
    """
    model = edited(text, edit)
    assert run(model) == {"y": 14}
    assert "idle" not in upstream(model.graph.nodes, ["y"])


def test_a_functions_result_hands_its_control_inputs_to_the_function(edited):
    text = """
        subgraphs:
          f:
            function: {control: []}
            nodes:
              check: {op: Assert, condition: false, data: [1]}
              it: {op: Identity, input: 5.0, after: check}
            outputs: {y: it}
        nodes: {y: {op: StatefulPartitionedCall, args: [], f: f}}
    """
    with pytest.raises(ValueError, match="assertion failed"):
        run(edited(text, bypass))


def test_new_nodes_read_a_variable_only_after_the_owners_control_inputs(edited):
    text = """
        nodes:
          v: {op: VariableV2, shape: [], dtype: float32}
          set: {op: Assign, ref: v, value: {op: Neg, x: {op: Neg, x: 2.0}}}
          it: {op: Neg, x: v, after: set}
    """
    model = edited(text, times_three)
    assert model.graph.nodes[model.graph.nodes["it/Mul"].inputs[0].node].control_inputs == ("set",)
    assert run(model) == {"it": 6}


@pytest.mark.parametrize(
    ("node", "edit"),
    [("{op: Neg, x: s.output_true}", seven), ("{call: f, args: [s.output_true]}", inline)],
)
def test_a_new_constant_stays_in_its_owners_branch(edited, node, edit):
    text = f"""
        inputs: {{p: "bool[]"}}
        subgraphs:
          f: {{function: {{}}, inputs: {{x: "float32[]"}}, outputs: {{y: 7.0}}}}
        nodes:
          s: {{op: Switch, data: 1.0, pred: p}}
          it: {node}
          slow: {{op: Neg, x: {{op: Neg, x: {{op: Neg, x: s.output_false}}}}}}
          y: {{op: Merge, inputs: [it, slow]}}
    """
    model = edited(text, edit)
    assert [run(model, p=p)["y"] for p in (True, False)] == [7, -1]
    with Runner(model, Options()) as runner, pytest.raises(ValueError, match=r"(?i)retval"):
        runner.run({"p": False}, ["it"])


def test_a_new_constant_stays_in_its_owners_loop(edited):
    text = """
        nodes:
          enter: {op: Enter, data: 0.0, frame_name: loop}
          limit: {op: Enter, data: 5.0, frame_name: loop, is_constant: true}
          merge: {op: Merge, inputs: [enter, next]}
          s: {op: Switch, data: merge, pred: {op: LoopCond, input: {op: Less, x: merge, y: limit}}}
          it: {op: Exp, x: s.output_true}
          next: {op: NextIteration, data: it}
          y: {op: Exit, data: s.output_false}
        outputs: [y]
    """
    assert run(edited(text, seven)) == {"y": 7}


def test_notes_on_ports_go_when_the_ports_change(edited):
    text = (
        "nodes: {it: {op: Cast, x: 1, DstT: float32, attrs: {_output_shapes: {list(shape): [[]]}}}}"
    )

    def notes(**change):
        model = edited(text, lambda editor, node: editor.update(replace(node, **change)))
        return "_output_shapes" in model.graph.nodes["it"].attrs

    attrs = edited(text, seven, "nothing").graph.nodes["it"].attrs
    assert notes(device="/CPU:0")
    assert not notes(attrs=attrs | {"DstT": dtypes.FLOAT64})


CALLING = """
    inputs: {x: "float32[]"}
    variables: {n: {shape: []}}
    subgraphs:
      f:
        function: {%s}
        inputs: {n: resource, x: "float32[]"}
        nodes:
          add: {op: AssignAddVariableOp, resource: n, value: x, device: /CPU:0}
        outputs: []
    nodes:
      first: {op: AssignVariableOp, resource: n, value: 10.0}
      it: {op: StatefulPartitionedCall, args: [n, x], f: f, after: first, device: /job:localhost%s}
      y: {op: ReadVariableOp, resource: n, after: it}
    outputs: [y]
"""


def test_a_call_with_no_result_is_inlined_in_order_and_on_its_device(edited):
    model = edited(CALLING % ("", ""), inline)
    nodes = model.graph.nodes
    assert (nodes["it"].op, nodes["it/add"].device) == ("NoOp", "/job:localhost/CPU:0")
    assert "first" in nodes[nodes["it/add"].control_inputs[0]].control_inputs
    assert run(model, x=3) == {"y": 13}


@pytest.mark.parametrize(
    "marks", [("attrs: {_noinline: true}", ""), ("", ", attrs: {_XlaMustCompile: true}")]
)
def test_a_call_that_is_marked_stays_unless_forced(edited, marks):
    assert edited(CALLING % marks, inline).graph.nodes["it"].op == "StatefulPartitionedCall"
    forced = edited(CALLING % marks, lambda editor, node: editor.inline(node, force=True))
    assert forced.graph.nodes["it"].op == "NoOp"


@pytest.mark.parametrize(
    "function",
    [
        "{function: {generics: {T: {kind: type}}}, inputs: {x: $T}, outputs: {y: {op: Neg, x: x}}}",
        '{function: {}, inputs: {x: "float32[]"}, '
        "outputs: {y: {op: PartitionedCall, args: [x], f: f, Tout: [float32]}}}",
    ],
)
def test_a_generic_or_recursive_function_is_not_inlined(edited, function):
    text = f"subgraphs: {{f: {function}}}\nnodes: {{it: {{call: f, args: [{{op: Neg, x: 1.0}}]}}}}"
    assert edited(text, inline).graph.nodes["it"].op == "f"
