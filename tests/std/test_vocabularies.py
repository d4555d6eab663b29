"""What the text layers make of a vocabulary, and of text that is out of the ordinary."""

import numpy as np
import pytest

import graphdsl
from graphdsl import Spec

WORDS = ["the", "cat", "a\0b"]


def spec(node, words=WORDS, **sections):
    constants = {"w": {"value": words}}
    sections |= {"inputs": {"t": "string[b]"}, "nodes": {"h": node}, "outputs": {"y": "h"}}
    return Spec(constants=constants, **sections)


@pytest.mark.parametrize("options", [{}, {"freeze": True, "optimize": True}])
@pytest.mark.parametrize("words", [WORDS, ["", "[UNK]", *WORDS]])
@pytest.mark.parametrize("standardize", ["lower_and_strip_punctuation", "lower", None])
def test_ids_are_those_of_keras(tf, standardize, words, options):
    texts = ["The a\0b cat", "A\0B the \0 cat, [UNK]"]
    node = {"use": "std.text_vectorization", "x": "t", "vocabulary": "w"}
    graph = graphdsl.build(spec(node | {"standardize": standardize}, words), **options)
    layer = tf.keras.layers.TextVectorization(vocabulary=words, standardize=standardize)
    np.testing.assert_array_equal(graph.run({"t": texts})["y"], layer(tf.constant(texts)))


@pytest.mark.parametrize("word", ["None", "null", "none"])
def test_standardizing_is_turned_off_in_an_expression(word):
    graph = graphdsl.build(spec(f"std.text_vectorization(t, w, standardize={word})"))
    assert graph.run({"t": ["The the"]})["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize(("standardize", "count"), [("", 4), (", 0, lower", 3), (", 0, none", 2)])
def test_words_that_no_text_gives(standardize, count):
    words = ["Paris", "don't", "paris", "the ", ""]
    (found,) = graphdsl.check(spec(f"std.text_vectorization(t, w{standardize})", words))
    assert (found.code, f"{count} words" in found.message) == ("no-effect", True)


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("std.lookup(t, [])", "no words"),
        ("std.text_vectorization(t, ['', '[UNK]'])", "no words"),
        ("std.lookup(t, 'words.txt')", '{file: "words.txt"}'),
        ({"use": "std.lookup", "x": "t", "vocabulary": "words.txt"}, "{file: words.txt}"),
        ("std.lookup(t, t[1:])", "the input t"),
        ("PartitionedCall([t], f=f)", "pass the ids in"),
    ],
)
def test_a_vocabulary_that_cannot_work(node, words):
    f = {"inputs": ["t"], "outputs": {"o": {"expr": "std.lookup(t, ['a'])"}}}
    (found,) = graphdsl.check(spec(node, subgraphs={"f": f}))
    assert words in str(found)
