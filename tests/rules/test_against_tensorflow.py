"""The rules' verdicts beside what TensorFlow does."""

import csv
import itertools
import re
from dataclasses import replace

import pytest

from graphdsl import formats, registry, rules
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.passes.lowering import will_rewrite
from graphdsl.rules import devices, families
from tests.rules import generator

# What TensorFlow runs without complaint and gets wrong: ops, and the field that the rule blames.
SILENT_FAULTS = {
    "ignores the value": [
        ("DepthwiseConv2dNativeBackprop.*", "dilations"),
        (".*Pool.*", "ksize|strides"),
        ("ImageProjectiveTransformV.", "interpolation|fill_mode"),
    ],
    "reads a tensor by the sizes of another": [
        ("AvgPool(3D)?Grad|MaxPool(3D)?GradGrad(V2)?", "grad|orig_output"),
        ("LSTMBlockCell(Grad)?", "wc[ifo]"),
        ("LSTMBlockCellGrad|BlockLSTMGrad(V2)?", ".*"),
        ("Resize(Bilinear|Bicubic)Grad", "grads"),
        ("ResourceGather", "indices"),
        ("RaggedBincount|SparseBincount", "weights"),
        ("RaggedCross", "sparse_values"),
    ],
    "takes indices or splits on trust": [
        ("SparseReduce.*", "input_indices"),
        ("SetSize|.*SetOperation", "set[12]?_indices"),
        ("SparseSparseM..imum", "[ab]_indices"),
        (".*CSR.*|SparseMatrix.*", "indices|permutation"),
        ("RaggedBincount|RaggedCountSparseOutput", "splits"),
        ("RaggedTensorToTensor", "row_partition_tensors"),
    ],
    "computes something else than was meant": [
        ("SoftmaxCrossEntropyWithLogits", "labels"),
        ("CTCLoss", "labels_values"),
        ("FusedBatchNorm.*", "epsilon"),
    ],
}


def is_silent_fault(case):
    faults = list(itertools.chain(*SILENT_FAULTS.values()))
    return all(
        any(re.fullmatch(ops, case["op"]) and re.fullmatch(fields, field) for ops, fields in faults)
        for field, _ in generator.errors(case)
    )


@pytest.fixture(scope="module")
def cases():
    return generator.outcomes(count=8)


def test_the_generator_reaches_many_ops_with_both_verdicts(cases):
    assert len({case["op"] for case in cases if not case["failure"]}) > 250
    assert len({case["op"] for case in cases if case["failure"]}) > 120


def test_what_passes_the_check_runs(cases):
    assert [case for case in cases if generator.missed(case)] == []


def test_what_the_rules_refuse_fails_or_is_a_silent_fault(cases):
    refused = filter(generator.wrongly_refused, cases)
    assert [case for case in refused if not is_silent_fault(case)] == []


def test_every_op_in_the_tables_exists():
    assert [op for op in families.by_op() if not registry.in_snapshot(op)] == []


def test_cast_pairs_are_those_that_the_kernel_takes():
    names = ["float32", "bfloat16", "int64", "bool", "complex64", "string", "qint8", "int4", "int2"]
    for source, target in itertools.product([*names, "float8_e5m2", "float8_e5m2fnuz"], repeat=2):
        fields = {"x": generator.Fed("f", source, [2]), "DstT": target}
        graph, feeds = generator.build(registry.get("Cast"), fields)
        runs = generator.run(graph, feeds) is None
        assert devices.runs_on(graph.nodes["it"], "cpu") == runs, (source, target)


@pytest.mark.parametrize(
    "pin",
    [
        *("/cpu:0", "/CPU:*", "/device:cpu:0", "/device:CPU", "/device:*:0", "/", "/task:0/CPU:0"),
        *("cpu:0", "/CPU", "/Cpu:0", "/cpu:0/", "/cpu:-1", "/job:a-b", "/TPU:0", "/device:CPU:"),
    ],
)
def test_device_strings_are_read_as_the_placer_reads_them(pin):
    graph, feeds = generator.build(registry.get("Neg"), {"x": generator.parsed("f[2]")})
    graph.nodes["it"] = replace(graph.nodes["it"], device=pin)
    is_malformed = "malformed" in (generator.run(graph, feeds) or "")
    assert (devices.requested_type(pin) is None) == is_malformed


def test_public_graphs_get_no_error(corpus):
    with (corpus / "MANIFEST.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    refused = set()
    for row in rows:
        if row["status"] == "accepted" and int(row["nodes"]) < 1000:
            model = formats.read_model(corpus / row["path"])
            inference = ShapeInference(model.graph)
            inference.verify()
            refused |= {
                f.node.op
                for f in rules.findings(model, inference, None, will_rewrite)
                if f.severity == "error"
            }
    assert refused == set()
