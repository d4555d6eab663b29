"""Device strings, against TensorFlow's own DeviceSpec."""

from itertools import product

import pytest

from graphdsl.ir.devices import DeviceSpec, merge_devices

TASKS = ["", "/job:ps", "/task:1", "/job:worker/replica:0/task:2"]
STRINGS = [a + b for a, b in product(TASKS, ["", "/cpu:0", "/device:GPU:1", "/GPU:0"])]


def test_merging_and_equality_are_tensorflows(tf):
    theirs = tf.DeviceSpec.from_string
    for outer, inner in product(STRINGS, repeat=2):
        assert theirs(merge_devices(outer, inner)) == theirs(outer).make_merged_spec(theirs(inner))
        same = DeviceSpec.parse(outer) == DeviceSpec.parse(inner)
        assert same == (theirs(outer) == theirs(inner))


def test_parts_are_dropped_and_the_rest_keeps_its_spelling():
    spec = DeviceSpec.parse("/task:1/gpu:0/job:gpu")
    assert (spec.without_gpu(), spec.without_task()) == ("/task:1/job:gpu", "/gpu:0")
    assert spec.task_name() == "/job:gpu/task:1"
    assert DeviceSpec.parse("/device:gpu:*") == DeviceSpec.parse("/job:*/device:GPU")


@pytest.mark.parametrize("bad", ["/jbo:worker", "/gpu:zero", "GPU:0", "/cpu:0/"])
def test_a_merge_does_not_hide_a_malformed_string(bad):
    assert merge_devices("/task:0", bad) == merge_devices(bad, "/task:0") == bad
