"""Specs full of names and values that YAML is apt to read as something else."""

from hypothesis import strategies as st

import graphdsl

# fmt: off
_WORDS = [
    "", " ", "no", "On", "y", "null", "~", "true", "010", "0x1F", "0o7", "1e3", "1_000", ".inf",
    ".5", "-", "- a", "?", "? a", ":", "a:", "a: b", "a:0", "#", "a #b", "<<", "=", "---", "...",
    "*a", "&a", "!a", "%a", "@a", "`a", "|", ">", "'", '"', "\\", "a,b", "[a]", "{a}",
    "a\nb", "a\n",
    "\t", "\r", "\x00", "\x7f", "\x85", "\xa0", "\u2028", "\ufeff", "“a”", "2020-01-01",
    "1:30", "é",
    "🙂", "$", "$$", "$a", "$(a, b)", "op", "value", "description", "k" * 1100, "a " * 200,
]
# fmt: on
_TEXT = st.one_of(
    st.sampled_from(_WORDS),
    st.lists(st.sampled_from(_WORDS), max_size=3).map("".join),
    st.text(max_size=8),
)
_SCALARS = st.one_of(_TEXT, st.booleans(), st.integers(), st.floats(), st.binary(max_size=5))
_DATA = st.recursive(
    _SCALARS | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)
_CONSTANTS = st.fixed_dictionaries({"value": _SCALARS | st.lists(_SCALARS, max_size=3)})
_SHAPES = st.lists(st.sampled_from([None, 0, 3, "n", "no", "e3", "$n", "$(n, 1)"]), max_size=3)
_INPUTS = _TEXT | st.integers() | st.floats() | _CONSTANTS
_COMMON = {"after": st.lists(_TEXT, max_size=2), "device": _TEXT, "when": st.booleans()}


def _node(**fields):
    return st.fixed_dictionaries(fields, optional=_COMMON)


def _named(entries):
    return st.dictionaries(_TEXT, entries, max_size=3)


_NODES = st.one_of(
    _node(op=st.just("StringJoin"), inputs=st.lists(_INPUTS, max_size=3), separator=_TEXT),
    _node(op=st.just("LeakyRelu"), features=_INPUTS, alpha=st.floats(width=32)),
    _node(op=st.just("Neg"), x=_node(op=st.just("Neg"), x=_INPUTS)),
    _node(use=_TEXT, x=_INPUTS),
)
_SECTIONS = {
    "name": _TEXT,
    "description": _TEXT,
    "params": _named(_DATA),
    "inputs": _named(
        st.fixed_dictionaries({"dtype": st.just("string")}, optional={"shape": _SHAPES})
    ),
    "constants": _named(_CONSTANTS),
    "nodes": _named(_NODES),
    "outputs": st.lists(_TEXT, max_size=3) | _named(_INPUTS),
    "signatures": _named(st.lists(_TEXT, min_size=1, max_size=2)),
    "tests": _named(st.fixed_dictionaries({"expect": _named(_CONSTANTS)})),
}
_PLAIN = st.fixed_dictionaries({}, optional=_SECTIONS)
SPECS = st.fixed_dictionaries({}, optional=_SECTIONS | {"subgraphs": _named(_PLAIN | _TEXT)}).map(
    lambda sections: graphdsl.Spec(**sections)
)


def reloaded(spec, path):
    path.write_bytes(graphdsl.dump(spec).encode())
    return graphdsl.load(path)
