"""Errors and quick fixes for text that is not saved."""

import os
import re
import shutil
import sys

import pytest

from tests.lsp.editor import Editor, edited, marked
from tests.support import ROOT

GOOD = 'inputs: {x: "float32[batch, 3]"}\nnodes:\n  hidden: relu(x)\n  y: hidden * 2\n'
BAD = GOOD.replace("hidden *", "hiddne *")


def codes(found):
    return [item["code"] for item in found]


def fixes(editor, name, found):
    document, context = {"uri": editor.uri(name)}, {"diagnostics": [found]}
    request = {"textDocument": document, "range": found["range"], "context": context}
    return editor.ask("textDocument/codeAction", **request)


def test_an_error_comes_and_goes_with_no_file(editor):
    [found] = editor.check("a.yaml", BAD)
    assert (found["code"], found["severity"]) == ("unknown-name", 1)
    assert found["message"] == 'nothing is called "hiddne"\ndid you mean "hidden"?'
    assert editor.check("a.yaml", GOOD) == []
    assert codes(editor.check("untitled:Untitled-1", BAD)) == ["unknown-name"]
    assert [path.name for path in editor.folder.iterdir()] == [".git"]


def test_every_case_gets_what_check_reports(editor):
    shutil.copytree(ROOT / "tests/errors/cases", editor.folder, dirs_exist_ok=True)
    editor.check("case.yaml", GOOD)  # so that it counts as a spec, whatever it then holds
    compared = 0
    for path in sorted(editor.folder.glob("*.yaml")):
        text = path.read_bytes().decode(errors="replace")
        if "gradients:" in text or "training:" in text or "\ufffd" in text:
            continue
        found = editor.check("case.yaml", text)
        said = path.with_suffix(".txt").read_text()
        expected = re.findall(r"(?m)^\S+?(?::(\d+):\d+)?: \w+\[([\w-]+)\]", said)
        assert [(d["range"]["start"]["line"] + 1, d["code"]) for d in found] == [
            (int(line or 1), code) for line, code in expected
        ], path.name
        compared += 1
    assert compared > 90


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_places_are_the_editors(editor, start, end):
    first = '{description: "😀😀é", nodes: {hidden: "1", y: hiddne + 1,'
    text = start + end.join([first, ' t: {op: Const, value: "a\u2028😀"}, z: hiddne}}', ""])
    found = editor.check("a.yaml", text)
    assert [marked(text, item["range"]) for item in found] == ["hiddne", "hiddne"]
    changes = [fixes(editor, "a.yaml", item)[0]["edit"]["changes"] for item in found]
    edits = [edit for change in changes for edit in change[editor.uri("a.yaml")]]
    assert edited(text, edits) == text.replace("hiddne", "hidden")


def test_only_a_certain_fix_is_preferred_and_none_is_for_changed_text(editor):
    [certain] = editor.check("a.yaml", BAD)
    [fix] = fixes(editor, "a.yaml", certain)
    assert (fix["title"], fix["isPreferred"]) == ("Change hiddne to hidden", True)
    [guess] = editor.check("a.yaml", GOOD.replace("hidden *", "hidden2 *"))
    assert [fix["isPreferred"] for fix in fixes(editor, "a.yaml", guess)] == [False]
    editor.type("a.yaml", GOOD)
    assert fixes(editor, "a.yaml", guess) == []


def test_a_burst_of_edits_ends_with_the_last(editor):
    editor.check("a.yaml", GOOD)
    for length in range(len(BAD)):
        editor.type("a.yaml", BAD[:length])
    assert codes(editor.check("a.yaml", BAD)) == ["unknown-name"]


def test_dimensions_that_come_to_differ_in_a_large_spec(editor):
    text = """
inputs: {a: "float32[rows]", b: "float32[columns]"}
subgraphs: {step: {inputs: [x], outputs: {x: {expr: -x}}}}
nodes: {deep: "step(a, repeat=600)", y: deep + a, z: -b}
"""
    assert editor.check("a.yaml", text) == []
    editor.type("a.yaml", text.replace("deep + a", "deep + b"))
    assert codes(editor.diagnostics("a.yaml", until=bool)) == ["dimensions-differ"]
    assert codes(editor.check("a.yaml", text.replace("deep + a", "deep * b"))) == [
        "dimensions-differ"
    ]
    assert editor.check("a.yaml", text) == []


def test_other_yaml_is_left_alone(editor):
    workflow = "on: push\ninputs: {name: {type: string}}\njobs: {a: {steps: []}}\n"
    at = editor.type("ci.yaml", workflow)
    assert editor.ask("textDocument/completion", **at) == []
    editor.check("a.yaml", GOOD)
    editor.type("ci.yaml", workflow + "# A comment.\n")
    editor.check("a.yaml", BAD)
    assert editor.uri("ci.yaml") not in editor.published


PART = "params: {gain: null}\ninputs: {x: $T}\nnodes: {y: x * $gain}\n"
MAIN = "subgraphs: {part: part.yaml}\ninputs: {x: float32}\nnodes:\n  y: part(x, gain=2)\n"


def test_a_subgraph_is_checked_through_its_caller_and_its_caller_with_it(editor):
    (editor.folder / "part.yaml").write_text(PART)
    (editor.folder / "main.yaml").write_text(MAIN)
    assert editor.check("part.yaml", PART) == []
    [found] = editor.check("part.yaml", PART.replace("x *", "z *"))
    assert found["relatedInformation"][0]["location"]["uri"] == editor.uri("main.yaml")
    editor.check("main.yaml", MAIN)
    editor.type("part.yaml", PART.replace("gain", "scale"))
    assert "unknown-field" in codes(editor.diagnostics("main.yaml", until=bool))
    editor.close(editor.uri("part.yaml"))
    editor.diagnostics("main.yaml", until=lambda found: not found)


def test_a_mistake_in_a_closed_file_shows_where_it_is_used(editor):
    (editor.folder / "part.yaml").write_text(PART.replace("x *", "z *"))
    [found] = editor.check("main.yaml", MAIN)
    assert found["range"]["start"]["line"] == 3
    assert found["message"].startswith('in part.yaml: nothing is called "z"')
    (editor.folder / "part.yaml").write_text(PART)
    changes = [{"uri": editor.uri("part.yaml"), "type": 2}]
    editor.tell("workspace/didChangeWatchedFiles", changes=changes)
    editor.diagnostics("main.yaml", until=lambda found: not found)
    editor.diagnostics("part.yaml", until=lambda found: not found)


def test_autodiff_is_asked_on_saving(editor):
    editor.check("a.yaml", GOOD)
    nodes = 'nodes: {y: "sum(Bitcast(x, type=float32))"}\n'
    text = f'inputs: {{x: "float32[2]"}}\n{nodes}gradients: {{g: {{of: y, wrt: x}}}}\n'
    assert editor.check("a.yaml", text) == []
    editor.save("a.yaml")
    assert codes(editor.diagnostics("a.yaml", until=bool)) == ["no-gradient"]


def test_nothing_runs(editor):
    target = editor.folder / "written.txt"
    write = f"{{op: WriteFile, filename: {{value: '{target}'}}, contents: {{value: a}}}}"
    editor.check("a.yaml", f"nodes:\n  write: {write}\ninit: [write]\n")
    editor.save("a.yaml")
    editor.hints("a.yaml")
    assert not target.exists()


# This is imported by the server and by its workers as they start.
SPY = """
import os, sys
from graphdsl.engine.preconditions import PRECONDITIONS
PRECONDITIONS.clear()
log = os.open(os.environ["OPENED"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
sys.addaudithook(lambda event, args: event == "open" and os.write(log, f"{args[0]}\\n".encode()))
"""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A server that logs each file it opens, and lacks the guards that keep TensorFlow alive."""
    folder = tmp_path_factory.mktemp("watched")
    (folder / "project").mkdir()
    (folder / "sitecustomize.py").write_text(SPY)
    path = os.pathsep.join([str(folder), str(ROOT), *sys.path])
    env = os.environ | {"PYTHONPATH": path, "OPENED": str(folder / "opened.txt")}
    editor = Editor(folder / "project", "--device", "cpu", "--allow", "unused-input", env=env)
    yield editor
    assert editor.quit() == 0


def test_a_crash_is_one_diagnostic_and_the_next_edit_is_checked(watched):
    watched.check("a.yaml", GOOD)
    [found] = watched.check("a.yaml", (ROOT / "tests/errors/crashing/checking.yaml").read_text())
    assert (found["code"], found["message"][:19]) == ("crashed", "TensorFlow crashed:")
    assert codes(watched.check("a.yaml", BAD)) == ["unknown-name"]


def test_the_options_of_check_hold(watched):
    text = "inputs: {x: bool, idle: bool}\nnodes: {y: {op: Identity, input: x}}\noutputs: [y]\n"
    assert watched.check("b.yaml", text) == []
    text = "inputs: {x: qint8}\nnodes: {y: {op: AddN, inputs: [x, x]}}\n"
    assert codes(watched.check("b.yaml", text)) == ["no-kernel"]


@pytest.mark.parametrize("name", ["../private.yaml", "link.yaml"])
def test_nothing_outside_the_project_is_read(watched, name):
    private = watched.folder.parent / "private.yaml"
    private.write_text("description: secret\nparams: {secret: 1}\nnodes: {secret: '1'}\n")
    if name == "link.yaml":
        (watched.folder / name).symlink_to(private)
    text = f"subgraphs: {{part: {name}}}\nnodes:\n  y: {{use: pa‸rt}}\n"
    assert codes(watched.check("c.yaml", text)) == ["outside-file"]
    at = watched.type("c.yaml", text)
    said = [watched.ask(f"textDocument/{what}", **at) for what in ("hover", "definition")]
    watched.ask("textDocument/references", **at, context={"includeDeclaration": True})
    said.append(watched.ask("textDocument/completion", **watched.type("c.yaml", text + "  z: y.‸")))
    assert "secret" not in str(said)
    opened = (watched.folder.parent / "opened.txt").read_text()
    assert "ops.tsv" in opened
    assert "private.yaml" not in opened and "link.yaml" not in opened
