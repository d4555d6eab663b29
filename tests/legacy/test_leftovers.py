"""What a graph's outputs are, and that what they do not need stops nothing."""

import json
from pathlib import Path

import pytest

import graphdsl


def doubling(v1):
    return v1.multiply(v1.placeholder(v1.float32, [None], "x"), v1.constant(2.0), "y")


def assert_doubles(cli, served, model):
    cli.must("import", model, "-o", "spec.yaml")
    cli.must("export", model, "-o", "served")
    found = [cli.answers(model, x=[3]), cli.answers("spec.yaml", x=[3]), served(x=[3])]
    assert found == [{"y": [6]}] * 3


@pytest.mark.parametrize("flag", [True, False])
def test_no_default_output_lies_inside_a_branch(v1, cli, write, flag):
    x, chosen = v1.placeholder(v1.float32, [2], "x"), v1.placeholder(v1.bool, [], "flag")

    def inner():
        v1.square(x, "unread")
        return v1.cond(x[0] > 0, lambda: x + x, lambda: x)

    v1.identity(v1.cond(chosen, inner, lambda: -x), "y")
    found = cli.answers(write(), x=[1, 2], flag=json.dumps(flag))
    assert found == {"y": [2, 4] if flag else [-1, -2]}


SUMS = {
    "twice": (lambda v1, x: x + x, 2),
    "thrice": (lambda v1, x: x + x + x, 3),
    "at once": (lambda v1, x: v1.add_n([x, x, x]), 3),
    "of copies": (lambda v1, x: v1.identity(x) + v1.identity(x), 2),
}


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("kind", SUMS)
def test_a_branch_may_add_a_tensor_to_itself(v1, cli, write, served, kind, dtype):
    """TensorFlow's own optimiser makes such a sum dead."""
    x, flag = v1.placeholder(dtype, [None], "x"), v1.placeholder(v1.bool, [], "flag")
    add, factor = SUMS[kind]
    v1.identity(v1.cond(flag, lambda: add(v1, x), lambda: -x), "y")
    cli.must("export", write(), "-o", "served")
    expected = {"y": [factor, 2 * factor]}
    assert cli.answers("graph.pb", x=[1, 2], flag="true") == served(x=[1, 2], flag=True) == expected
    assert served(x=[1, 2], flag=False) == {"y": [-1, -2]}


def test_no_default_output_lies_inside_a_loop(v1, cli, write):
    def body(x):
        v1.square(x, "unread")
        return v1.cond(x < 5, lambda: x + x, lambda: x * 3)

    v1.identity(v1.while_loop(lambda x: x < 10, body, [v1.placeholder(v1.int32, [], "x")]), "y")
    assert cli.answers(write(), x=3) == {"y": 18}


def test_what_only_trains_is_no_default_output(v1, session, cli, served):
    doubling(v1)
    queue = v1.FIFOQueue(8, [v1.float32], [[3]])
    queue.enqueue(v1.random_uniform([3]))
    loss = v1.reduce_mean(queue.dequeue_many(2) * v1.get_variable("w", [3]))
    v1.summary.scalar("loss", loss)
    v1.train.AdamOptimizer().minimize(loss)
    session.run(v1.global_variables_initializer())
    assert_doubles(cli, served, v1.train.Saver().save(session, "./model"))


def test_an_unknown_op_that_no_output_needs_stops_nothing(v1, cli, write, served):
    doubling(v1)
    graph = v1.get_default_graph().as_graph_def()
    graph.node.add(name="source", op="KafkaReader")
    graph.node.add(name="peek", op="Identity", input=["source:1"]).attr["T"].type = 1
    graph.node.add(name="init", op="NoOp", input=["^peek"])
    assert_doubles(cli, served, write(graph))
    assert '"KafkaReader" (2 nodes)' in cli.must("import", "graph.pb", "-o", "spec.yaml").said


def test_nor_does_one_inside_a_function(tf, v1, cli, write, served):
    doubling(v1)
    tf.function(lambda: tf.exp(tf.constant(1.0)), autograph=False)()
    graph = v1.get_default_graph().as_graph_def()
    next(n for n in graph.library.function[0].node_def if n.op == "Exp").op = "Addons>Gelu"
    graph.node.add(name="train", op="NoOp", input=[f"^{graph.node[-1].name}"])
    assert_doubles(cli, served, write(graph))


def test_nor_does_one_that_the_saver_restores(v1, session, cli, served):
    w = v1.get_variable("w", initializer=2.0, use_resource=False)
    v1.multiply(v1.placeholder(v1.float32, [None], "x"), w, "y")
    v1.get_variable("slot", initializer=0.0, use_resource=False)
    session.run(v1.global_variables_initializer())
    saver = v1.train.Saver()
    saver.save(session, "./model", write_meta_graph=False)
    meta = saver.export_meta_graph()
    restoring = (n for n in meta.graph_def.node if n.name.startswith("save/Assign"))
    next(node for node in restoring if node.input[0] == "slot").op = "ContribAssign"
    Path("model.meta").write_bytes(meta.SerializeToString())
    assert_doubles(cli, served, "model")


def test_nor_does_the_missing_file_of_another_table(v1, cli, write):
    word = v1.placeholder(v1.string, [None], "word")
    pairs = v1.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    v1.identity(v1.lookup.StaticHashTable(pairs, -1).lookup(word), "number")
    v1.lookup.StaticHashTable(
        v1.lookup.TextFileInitializer("lost.txt", v1.string, -2, v1.int64, -1), -1
    )
    v1.tables_initializer()
    assert cli.answers(write(), word="[b]")["number"] == [2]


def test_a_training_checkpoint_is_cut_on_import(v1, session, cli):
    queue = v1.FIFOQueue(8, [v1.float32], [[3]])
    queue.enqueue(v1.random_uniform([3]))
    w = v1.get_variable("w", initializer=[[1.0], [2.0], [3.0]], use_resource=False)
    loss = v1.reduce_mean(v1.matmul(queue.dequeue_many(2, name="batch"), w, name="logits"))
    v1.summary.scalar("loss", loss)
    v1.summary.merge_all()
    v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())
    session.run(v1.global_variables_initializer())
    v1.train.Saver().save(session, "./model")
    cli.must("import", "model.meta", "--input", "batch", "--output", "logits", "-o", "spec.yaml")
    text = Path("spec.yaml").read_text()
    assert not [word for word in ("Queue", "Adam", "Summary", "global_step") if word in text]
    assert cli.answers("spec.yaml", batch=[[1, 1, 1], [1, 0, 0]]) == {"logits": [[6], [1]]}


def test_an_edited_spec_is_not_replaced(v1, cli, write):
    doubling(v1)
    cli.must("import", write(), "-o", "spec.yaml")
    Path("spec.yaml").write_text(edited := Path("spec.yaml").read_text() + "description: mine\n")
    assert "--force" in cli.refusal("import", "graph.pb", "-o", "spec.yaml")
    assert Path("spec.yaml").read_text() == edited


def test_a_failure_on_made_up_inputs_asks_for_real_ones(v1, cli, write):
    v1.invert_permutation(v1.placeholder(v1.int32, [3], "order"), "a")
    v1.strings.to_number(v1.placeholder(v1.string, [None], "text"), name="b")
    v1.nn.conv2d(
        v1.placeholder(v1.float32, None, "image"), v1.ones([1, 1, 3, 2]), 1, "SAME", name="c"
    )
    for output, name in zip("abc", ("order", "text", "image"), strict=True):
        said = cli.refusal("run", write(), "--random", "--fetch", output)
        assert f'--random made up "{name}"' in said
    said = cli.refusal("run", "graph.pb", "--random", "--fetch", "a", "--feed", "order=[0, 0, 0]")
    assert "--random" not in said


def test_import_cuts_a_bare_graph_and_keeps_what_it_needs_of_init(v1, write):
    word = v1.placeholder(v1.string, [None], "word")
    pairs = v1.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    number = v1.lookup.StaticHashTable(pairs, -1).lookup(v1.strings.lower(word, name="lower"))
    v1.negative(v1.split(number, 2, name="halves")[1], "y")
    v1.tables_initializer()
    spec = graphdsl.import_graph(write(), inputs="lower", outputs="halves:1")
    assert not {"word", "y"} & {*spec.inputs, *spec.nodes}
    (found,) = graphdsl.build(spec).run({"lower": ["a", "b"]}).values()
    assert found.tolist() == [2]


def test_import_takes_one_signature(v1, session, cli):
    x, code = v1.placeholder(v1.float32, [None]), v1.placeholder(v1.float32, [None])
    signature = v1.saved_model.predict_signature_def
    both = {"serving_default": signature({"x": x}, {"z": v1.exp(x)})}
    both["decode"] = signature({"code": code}, {"back": code / 2})
    builder = v1.saved_model.Builder("model")
    builder.add_meta_graph_and_variables(session, ["serve"], both)
    builder.save()
    cli.must("import", "model", "--signature", "decode", "-o", "spec.yaml")
    assert "Exp" not in Path("spec.yaml").read_text()
    assert cli.answers("spec.yaml", code=[4]) == {"back": [2]}
