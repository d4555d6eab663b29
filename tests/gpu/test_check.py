"""The verdicts of `check --device gpu` beside what TensorFlow does on the simulated GPU."""

from functools import partial

import pytest

import graphdsl
from graphdsl import registry
from tests.gpu import differential
from tests.rules import generator

NCHW = {"x": "f[2,4,3,3]", "y_backprop": "f[2,4,3,3]", "data_format": "NCHW", "is_training": False}
INTEGER_NCHW = {
    "input": "i[2,4,6,6]",
    "filter": "i[3,3,4,2]",
    "strides": [1] * 4,
    "data_format": "NCHW",
}
# Changes to an op's first example that only the GPU kernel refuses, and what TensorFlow then says.
REFUSED = [
    ("Conv2D", {"input": "i[2,6,6,4]", "filter": "i[3,3,2,4]"}, "grouped convolutions"),
    ("Conv2D", INTEGER_NCHW, "only supports the NHWC"),
    ("Conv2DBackpropInput", {"use_cudnn_on_gpu": False}, "without cudnn"),
    ("Conv2DBackpropFilter", {"use_cudnn_on_gpu": False}, "without cudnn"),
    ("LRN", {"beta": 0.0}, "requires beta"),
    ("LRN", {"depth_radius": 8}, "requires depth_radius"),
    ("LRNGrad", {"bias": 0.0}, "requires bias"),
    ("FusedBatchNormGrad", NCHW, "only support NHWC"),
    ("FusedBatchNormGradV2", NCHW, "only support NHWC"),
    ("FusedBatchNormGradV3", NCHW, "only support NHWC"),
    ("Bincount", {}, "weights are not yet supported"),
    ("DenseBincount", {}, "weights are not yet supported"),
    ("Equal", {"y": "f[2,2]", "incompatible_shape_error": False}, "broadcastable"),
    ("TridiagonalSolve", {"perturb_singular": True}, "perturb_singular"),
]
# What the generator reaches only by chance.
RARE = [
    ("Conv2D", {"input": "i[2,6,6,4]", "filter": "i[3,3,4,2]"}),
    ("AccumulateNV2", {"inputs": ["u[2,3]", "u[2,3]"]}),
    ("AccumulateNV2", {"inputs": ["i[2,3]", "i[2,3]"]}),
    ("Bincount", {"weights": "f[0]"}),
    ("Equal", {"y": "f[3]", "incompatible_shape_error": False}),
    ("LRN", {"beta": 0.02, "depth_radius": 7}),
]


def changed(op, changes):
    _, fields = next(generator.uses(f"^{op}$"))
    return op, fields | {name: generator.parsed(value) for name, value in changes.items()}


def verdict_and_complaint(op, fields):
    graph, feeds = generator.build(registry.get(op), fields)
    return differential.attempt(op, fields), differential.complaint(graph, feeds)


@pytest.fixture(scope="module")
def cases(simulated_gpu):
    rare = [changed(*case) for case in RARE]
    return differential.outcomes(simulated_gpu, [*differential.generated(count=2), *rare])


def test_many_ops_are_launched_and_many_fall_back(cases):
    assert len({case.op for case in cases if case.is_launched}) > 150
    assert len({case.op for case in cases if "it" in case.warned}) > 40
    passed = [(case.op, case.fields) for case in cases]
    assert [case for case in RARE if changed(*case) not in passed] == []


def test_what_passes_the_check_runs(cases):
    assert [(case.op, case.fields, case.failure) for case in cases if case.is_missed] == []


def test_cpu_fallback_is_said_exactly_where_a_node_lands_on_the_cpu(cases):
    assert [(case.op, case.fields, case.misplaced) for case in cases if case.misplaced] == []


def test_what_is_refused_for_a_gpu_fails_there(simulated_gpu):
    calls = [partial(verdict_and_complaint, *changed(op, changes)) for op, changes, _ in REFUSED]
    runs = simulated_gpu.batch(dict(enumerate(calls)))
    for (op, _, reason), run in zip(REFUSED, runs.values(), strict=True):
        verdict, complaint = run.succeeded().value
        assert verdict is None and reason in (complaint or ""), op


@pytest.mark.parametrize(
    ("device", "pin", "codes"),
    [
        ("gpu", "", ["unsupported-on-device"]),
        ("gpu", "/CPU:0", []),
        ("cpu", "", []),
        (None, "", []),
    ],
)
def test_a_limit_of_the_gpu_kernel_holds_only_there(device, pin, codes):
    node = {"op": "LRN", "input": "x", "depth_radius": 8} | ({"device": pin} if pin else {})
    spec = graphdsl.Spec(inputs={"x": "float32[1, 2, 2, 4]"}, nodes={"y": node}, outputs=["y"])
    assert [found.code for found in graphdsl.check(spec, device=device)] == codes


def test_cpu_fallback_says_that_a_variable_goes_along():
    step = {"op": "ResourceCountUpTo", "resource": "count", "limit": 3, "T": "int64"}
    variables = {"count": {"shape": [], "dtype": "int64"}}
    spec = graphdsl.Spec(variables=variables, nodes={"y": step}, outputs=["y"])
    (warning,) = graphdsl.check(spec, device="gpu")
    assert warning.code == "cpu-fallback" and "the same variable" in warning.message
