"""The rows of the corpus's manifest. There are none where the corpus is absent."""

import csv

import numpy as np

from tests import support


def rows(**wanted):
    manifest = support.CORPUS / "MANIFEST.tsv"
    lines = manifest.read_text(encoding="utf-8").splitlines() if manifest.exists() else []
    found = csv.DictReader(lines, delimiter="\t")
    return [row for row in found if all(row[key] in values for key, values in wanted.items())]


def paths(**wanted):
    return [row["path"] for row in rows(**wanted)]


def recorded(row):
    """The inputs and the outputs that were published with a graph, by tensor name."""
    files = (row["input_file"], row["output_file"])
    return [dict(np.load(support.CORPUS / file)) if file else {} for file in files]


def assert_close(found, expected, rtol=1e-3, atol=1e-4):
    assert set(found) == set(expected)
    for name, value in expected.items():
        value = np.asarray(value)
        assert found[name].shape == value.shape, name
        if value.dtype.kind in "OS":
            assert found[name].tolist() == value.tolist(), name
        else:
            np.testing.assert_allclose(found[name], value, rtol, atol, err_msg=name)
