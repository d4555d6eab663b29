"""The codes in the source and in the docs are the same, and so are the limits."""

import ast
import functools
import re

from graphdsl.support import files, limits
from tests import support

ERRORS_PAGE = (support.ROOT / "docs" / "errors.md").read_text(encoding="utf-8")
_MAKERS = {"DiagnosticError", "spec_error", "run_error", "error", "warning", "_error"}
_CODE = r"[a-z]+(?:-[a-z]+)*"


@functools.cache
def codes_in_source():
    found = set()
    for path in (support.ROOT / "graphdsl").rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and call.args:
                name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
                first = getattr(call.args[0], "value", None)
                if name in _MAKERS and isinstance(first, str) and re.fullmatch(_CODE, first):
                    found.add(first)
    return found


def codes_explained_in(page):
    """The first cells of the tables whose first column is headed `code`."""
    tables = re.findall(r"(?im)^\| code \|.*\n((?:\|.*\n)+)", page.read_text(encoding="utf-8"))
    return set(re.findall(rf"(?m)^\| `({_CODE})` \|", "".join(tables)))


def test_every_code_is_explained_and_every_explained_code_exists():
    pages = (support.ROOT / "docs").glob("*.md")
    assert set().union(*map(codes_explained_in, pages)) == codes_in_source()


def test_the_errors_page_leads_to_every_code():
    docs = support.ROOT / "docs"
    listed = codes_explained_in(docs / "errors.md")
    for page, cell in re.findall(r"(?m)^\| \[.*\]\((\w+\.md)\) \|(.*)", ERRORS_PAGE):
        codes = set(re.findall(rf"`({_CODE})`", cell))
        assert codes == codes_explained_in(docs / page), page
        listed |= codes
    assert listed == codes_in_source()


LIMIT_ROWS = {
    "a spec's file": ["FILE_BYTES"],
    "nesting of lists": ["NESTING"],
    "values that YAML aliases add": ["ALIAS_EXPANSION"],
    "characters in an expression": ["EXPRESSION_LENGTH"],
    "bits in a number": ["EXPRESSION_NUMBER_BITS"],
    "items or characters": ["EXPRESSION_ITEMS"],
    "subgraphs and functions": ["SUBGRAPH_DEPTH"],
    "nodes,": ["NODES"],
    "outputs of one node": ["NODE_OUTPUTS"],
    "dimensions of a shape": ["RANK"],
    "a GraphDef": ["GRAPH_BYTES"],
    "a row of a CSV": ["ROW_BYTES"],
    "text in a written": ["ROW_BYTES", "PACKING_RATIO"],
    "an `.npz`": ["UNPACKED_BYTES", "PACKING_RATIO"],
}


def test_each_row_of_the_limits_has_the_value_in_force():
    def shown(name):
        value = getattr(limits, name)
        return files.human_size(value) if name.endswith("_BYTES") else f"{value:,}"

    table = ERRORS_PAGE.partition("## Limits")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| (.*) \| (.*\d.*) \|$", table)
    for (what, cell), (start, names) in zip(rows, LIMIT_ROWS.items(), strict=True):
        assert what.startswith(start)
        assert re.findall(r"\d+(?:,\d+)*(?: [MG]iB)?", cell) == list(map(shown, names)), what
    public = {name for name in vars(limits) if name.isupper() and name[0] != "_"}
    assert public == {name for names in LIMIT_ROWS.values() for name in names}
