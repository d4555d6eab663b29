"""What ops mean, against the docstrings that TensorFlow itself gives once it is imported."""

import subprocess
import sys

from graphdsl import registry
from graphdsl.registry.describing import describe
from graphdsl.registry.fields import fields
from graphdsl.registry.meanings import meaning_of


def flat(text):
    return " ".join(text.split())


def test_every_op_means_what_its_docstring_says(tf):
    summaries = described = 0
    for name in registry.names():
        meaning, said = meaning_of(name), flat(getattr(tf.raw_ops, name).__doc__)
        assert said.startswith(meaning.summary), name
        texts = [meaning.details, *meaning.fields.values(), *meaning.outputs.values()]
        assert all(flat(text) in said for text in texts), name
        summaries += bool(meaning.summary)
        described += sum(field.name in meaning.fields for field in fields(registry.get(name)))
    assert summaries > 1000 and described > 2500


def test_a_fields_meaning_stands_under_its_name(tf):
    lines = describe(registry.get("Conv2D")).splitlines()
    assert lines[1] in tf.raw_ops.Conv2D.__doc__
    said = lines[next(i for i, line in enumerate(lines) if line.startswith("  strides ")) + 1]
    own = flat(tf.raw_ops.Conv2D.__doc__).partition(" strides: ")[2].partition(" padding: ")[0]
    assert len(said.strip()) > 20 and said.strip() in own


def test_an_internal_op_has_none():
    assert meaning_of("_Arg") == ("", "", {}, {})


def test_tensorflow_is_not_imported():
    code = (
        "import sys; from graphdsl.registry.meanings import meaning_of;"
        "assert meaning_of('MatMul').summary and 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
