import sys

import graphdsl
from graphdsl.engine.autodiff import client

HEAD = """\
inputs: {x: "float32[2]", y: "float32[2]", n: "int32[2]"}
subgraphs:
  more: {inputs: [i], outputs: {y: {op: Less, x: i, y: 2}}}
"""

# Every line that ends in a code must get that error, and no other line any.
WITHOUT_AUTODIFF = """\
  turn: {inputs: [i, a], outputs: {i: {op: AddV2, x: i, y: 1}, a: {op: Sin, x: a}}}
nodes:
  loop: {op: While, input: {i: 0, a: x, b: y}, cond: more, body: turn}
  whole: {op: Cast, x: {op: Cast, x: x, DstT: int32}, DstT: float32}
  stopped: {op: StopGradient, input: x}
  framed: {op: Exit, data: {op: Enter, data: x, frame_name: old}}  # no-gradient
gradients:
  apart: {of: x, wrt: [y]}  # no-gradient-path
  apart_in_a_loop: {of: loop.a, wrt: [x, y]}  # no-gradient-path
  through_integers: {of: whole, wrt: [x]}  # no-gradient-path
  through_a_stop: {of: stopped, wrt: [x]}  # no-gradient-path
  through_a_frame: {of: framed, wrt: [x]}
  not_reported_twice: {of: apart.y, wrt: [x]}
  wrong_seed: {of: x, wrt: [x], upstream: [1, 2, 3]}  # shape-mismatch
"""
WITH_AUTODIFF = """\
  turn:
    inputs: [i, a]
    outputs:
      i: {op: AddV2, x: i, y: 1}
      a: {op: TruncateMod, x: a, y: 2}  # no-gradient
nodes:
  rest: {op: TruncateMod, x: x, y: y}  # no-gradient
  loop: {op: While, input: {i: 0, a: x}, cond: more, body: turn}
  floor: {op: Floor, x: x}
  ramp: {op: LinSpace, start: {op: Sum, input: x, axis: 0}, stop: 1, num: 3}  # no-gradient
  zeta: {op: Zeta, x: x, q: y}  # no-gradient
  prevented: {op: PreventGradient, input: x}  # autodiff-failed
  image: {op: Reshape, tensor: x, shape: [1, 1, 1, 2]}
  norm: {op: FusedBatchNormV3, x: image, scale: y, offset: y, mean: [], variance: []}  # no-gradient
gradients:
  none_registered: {of: rest, wrt: [x]}
  in_a_loop: {of: loop.a, wrt: [x]}
  rounded: {of: floor, wrt: [x]}  # no-gradient-path
  taken_for_constant: {of: ramp, wrt: [x]}
  one_input_lacks_it: {of: zeta, wrt: [x]}
  the_other_has_it: {of: zeta, wrt: [y]}
  one_output_lacks_it: {of: norm.batch_mean, wrt: [x]}
  refused: {of: prevented, wrt: [x]}
"""


def errors(tmp_path, body):
    (tmp_path / "spec.yaml").write_text(HEAD + body)
    return [d for d in graphdsl.check(tmp_path / "spec.yaml") if d.severity == "error"]


def assert_marked_lines(found, body):
    lines = enumerate((HEAD + body).splitlines(), 1)
    marked = [(number, line.rpartition("# ")[2]) for number, line in lines if "# " in line]
    assert [(d.line, d.code) for d in found] == marked, "\n".join(map(str, found))


def test_missing_paths_are_found_without_autodiff(tmp_path, monkeypatch):
    monkeypatch.delattr(client.Autodiff, "ask")
    found = errors(tmp_path, WITHOUT_AUTODIFF)
    assert_marked_lines(found, WITHOUT_AUTODIFF)
    assert found[2].message.endswith('has no gradient with respect to "y"')


def test_a_missing_gradient_is_laid_at_its_op(tmp_path, capfd):
    found = errors(tmp_path, WITH_AUTODIFF)
    assert_marked_lines(found, WITH_AUTODIFF)
    assert {d.message for d in found} >= {
        '"rest" (TruncateMod) has no gradient',
        '"zeta" (Zeta) has no gradient by its input x',
        '"norm" (FusedBatchNormV3) has no gradient through its output batch_mean',
    }
    assert capfd.readouterr() == ("", "")


def test_a_crash_of_the_worker_is_a_diagnostic(tmp_path, monkeypatch):
    crashing = tmp_path / "python"
    crashing.write_text("#!/bin/sh\necho 'Check failed: rank' >&2\nkill -KILL $$\n")
    crashing.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(crashing))
    (found,) = errors(tmp_path, "gradients: {g: {of: {op: Sin, x: x}, wrt: [x]}}\n")
    assert (found.code, found.line) == ("autodiff-failed", 4)
    assert found.message.endswith("was ended by signal 9: Check failed: rank")


def test_a_private_name_that_tensorflow_has_dropped_is_a_diagnostic(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text(
        f"#!{sys.executable}\n"
        "import sys\n"
        "from tensorflow.python.ops import while_v2\n"
        "from graphdsl.engine.autodiff import worker\n"
        "del while_v2._preprocess_grad, sys.argv[1:]\n"
        "worker.main()\n"
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    (found,) = errors(tmp_path, "gradients: {g: {of: {op: Sin, x: x}, wrt: [x]}}\n")
    assert found.code == "autodiff-failed"
    assert "_preprocess_grad; gradients are tested with TensorFlow 2.22" in found.message
