"""Lowered graphs in a stock session, against the written ones with every optimisation off."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from graphdsl import decode, emit
from graphdsl.engine.shape_inference import ShapeInference
from graphdsl.ir.graph import TensorId
from tests import support
from tests.passes import chains
from tests.passes.lowered import for_device, run

CHAINS = chains.WRONG | chains.RIGHT


@pytest.fixture(scope="module")
def written():
    return {name: chains.written(function) for name, function in CHAINS.items()}


@pytest.fixture(scope="module")
def lowered(written):
    return {
        name: (emit.to_bytes(for_device(decode.from_bytes(graph_def))), batches)
        for name, (graph_def, batches) in written.items()
    }


@pytest.fixture(scope="module")
def with_onednn(written, lowered):
    jobs = {("lowered", name): job for name, job in lowered.items()}
    jobs |= {("written", name): (written[name][0], written[name][1][:1]) for name in chains.RIGHT}
    done = subprocess.run(
        [sys.executable, "-m", "tests.passes.chains"],
        input=pickle.dumps(jobs),
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"},
        cwd=support.ROOT,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_right_with_onednn_and_without(name, written, lowered, with_onednn):
    expected, _ = chains.run(*written[name], optimize=False)
    for found, _ in (with_onednn["lowered", name], chains.run(*lowered[name])):
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, rtol=3e-4, atol=3e-4)


@pytest.mark.parametrize("name", chains.RIGHT)
def test_a_chain_that_fuses_rightly_still_does(name, with_onednn):
    assert with_onednn["lowered", name][1] == with_onednn["written", name][1] != []


def test_lowering_again_changes_nothing_and_static_shapes_stay(written, lowered):
    for name, (graph_def, _) in lowered.items():
        before, after = decode.from_bytes(written[name][0]), decode.from_bytes(graph_def)
        assert for_device(after) is after, name
        shapes = [ShapeInference(graph).shape(TensorId("y")) for graph in (before, after)]
        assert shapes[0] == shapes[1], name


def test_a_convolution_of_a_fixed_batch_is_left_alone():
    graph_def, _ = chains.written(lambda c: c.bias(c.conv(c.x(6, 6, 2, batch=2))))
    graph = decode.from_bytes(graph_def)
    assert for_device(graph) is graph


def test_the_reshape_trusts_no_declared_size(lowered, written):
    name = "bias, relu"
    (feed,) = written[name][1][0]
    larger = {TensorId(feed.partition(":")[0]): np.ones((1, 12, 10, 2), "f4")}
    (found,) = run(decode.from_bytes(lowered[name][0]), larger, [TensorId("y")])
    assert found.shape == (1, 6, 5, 4)
