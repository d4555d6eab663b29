import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from graphdsl.diagnostics import SpecError
from graphdsl.formats import array_files
from graphdsl.ir import dtypes
from graphdsl.ir.graph import Graph, TensorId, Versions
from graphdsl.ir.model import Model, TrainingStep, Variable
from graphdsl.runtime.weights import read_weights

GOOD = {"layer/w": np.arange(6, dtype="f4").reshape(2, 3), "b": np.ones(3, "f4")}
STATE = {"step/m": np.ones(3, "f4"), "step/count": np.array(4)}


@pytest.fixture
def model():
    variables = [
        Variable("layer/w", dtypes.FLOAT32, (2, 3)),
        Variable("b", dtypes.FLOAT32, (3,)),
        Variable("step/m", dtypes.FLOAT32, (3,), optimizer_state=True),
        Variable("step/count", dtypes.INT64, (), optimizer_state=True),
    ]
    return Model(
        Graph(Versions(1)),
        "net",
        variables={variable.name: variable for variable in variables},
        steps={"step": TrainingStep("step", TensorId("loss"))},
    )


def read(tmp_path, model, arrays):
    np.savez(tmp_path / "w.npz", **arrays)
    return dict(read_weights(tmp_path / "w.npz", model))


def test_each_kind_of_file_gives_the_same_weights(tmp_path, model, tf):
    stored = GOOD | STATE
    save_file(stored, tmp_path / "w.safetensors")
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "ckpt"),
        tensor_names=list(stored),
        shape_and_slices=[""] * len(stored),
        tensors=list(stored.values()),
    )
    np.testing.assert_equal(read(tmp_path, model, stored), GOOD | STATE)
    for name in ("w.safetensors", "ckpt", "ckpt.index"):
        np.testing.assert_equal(dict(read_weights(tmp_path / name, model)), GOOD | STATE)


def test_optimiser_state_is_taken_whole_or_not_at_all(tmp_path, model):
    assert list(read(tmp_path, model, GOOD)) == list(GOOD)
    assert list(read(tmp_path, model, GOOD | {"step/count": 9})) == list(GOOD)


def test_doubles_are_rounded_to_the_variables_dtype(tmp_path, model):
    assert read(tmp_path, model, GOOD | {"b": np.ones(3)})["b"].dtype == np.float32


def test_every_fault_is_named(tmp_path, model):
    with pytest.raises(SpecError) as caught:
        read(tmp_path, model, {"layer/w": np.zeros((3, 2)), "B": np.ones(3)})
    missing, misshapen = caught.value.diagnostics
    assert missing.message == 'there are no weights for "b"'
    assert '"B"' in missing.hint
    assert '"layer/w" do not fit: they are [3, 2], and the variable [2, 3]' in misshapen.message
    assert misshapen.hint == "transpose them"


@pytest.mark.parametrize(
    ("name", "code"),
    [("absent", "cannot-read"), ("bad", "invalid-file"), (".", "invalid-file")],
)
def test_unreadable_weights(tmp_path, model, name, code):
    (tmp_path / "bad.index").write_bytes(b"not a table" * 20)
    with pytest.raises(SpecError) as caught:
        read_weights(tmp_path / name, model)
    assert caught.value.diagnostics[0].code == code


def test_only_the_wanted_tensors_of_a_safetensors_file_are_read(tmp_path):
    """safetensors cannot hand a float8 to NumPy, so reading `other` would fail."""
    stored = {"w": np.float32([1, 2]), "other": np.zeros(2, ml_dtypes.float8_e4m3fn)}
    save_file(stored, tmp_path / "w.safetensors")
    found = array_files.read_arrays(tmp_path / "w.safetensors", {"w"})
    assert (found["w"].tolist(), found["other"]) == ([1, 2], None)
