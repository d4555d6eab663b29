"""The JSON Schema takes whatever graphdsl takes, and refuses plain mistakes."""

import json
import subprocess
import sys
from functools import cache
from itertools import product

import jsonschema
import pytest
import yaml

import graphdsl
from graphdsl import registry
from graphdsl.diagnostics import DiagnosticError, Report
from graphdsl.registry.fields import fields
from graphdsl.schema import nodes
from graphdsl.schema.base import Part, read_part, reader_of
from graphdsl.schema.json_schema import json_schema, parts
from graphdsl.schema.json_schema.descriptions import DESCRIPTIONS
from graphdsl.schema.json_schema.dispatch import dispatch
from graphdsl.schema.scalars import DiagnosticErrors
from graphdsl.syntax.document import Document
from graphdsl.syntax.parser import parse
from tests import support

SPELLINGS = support.ROOT / "tests" / "schema" / "every_spelling.yaml"
FOLDERS = ("specs", "graphdsl/std", "tests/rules/cases")
VALID = [SPELLINGS, *(p for name in FOLDERS for p in sorted((support.ROOT / name).glob("*.yaml")))]

# Values as they are typed. Each is tried in every kind of field.
SAMPLES = r"""
    null; 0; 3; -1; 2.0; 0.5; 1e-3; 1e2; 09; 0o17; 0x1f; "7"; .inf; -inf; NaN; 1_000; 1:30;
    true; no; On; yEs; 2024-01-01; x; ""; $p; $(p + 1); $$x; !!binary /w==; Adam; list(INT);
    HE_normal; float32; HALF; tf.int32; DT_Double_ref; float32[a, 3]; $T[..., w]; "[2]";
    []; [a, no, 0]; [1, 1e1, $p, 1]; [0, 1e-2]; [null, "?", None, -1]; [[1, 2], [3, 4]];
    [Float, int32]; [[2], null, $p]; [f, {use: f, k: 1}]; [{value: 1}, {op: NoOp}];
    {}; {a: b}; {a: null}; {0: 1, no: [2]}; {a: [b, c]}; {a: "int32[2]"}; {a: {}}; {a: f.yaml};
    {value: 1, dtype: int64, shape: [2]}; {file: w.npz, key: 0}; {asset: a.txt};
    {op: neg, x: 1}; {use: f, k: {a: [null]}}; {use: std.dense, x: x, units: 1};
    {call: f, args: {a: b}}; {op: $p, x: 1}; {uniform: [0, 1], seed: 1}; {producer: 27};
    {a: {op: NoOp}}; {a: {value: 1}}; {a: {list(int): [1]}, _class: [b]}; {a: {file: f.pb}};
    {a: {outputs: {y: b}}}; {a: {of: b, wrt: c}}; {a: {minimize: b}}; {a: {expect: {b: 1}}};
    {a: {kind: int, default: 1}}; {control: a, stateful: yes}
"""


@cache
def both_readings(text):
    """As graphdsl reads the value, and as PyYAML does."""
    document = f"key: {text}"
    ours = parse(Document("", document, support.ROOT), Report())
    return ours["key"], yaml.safe_load(document)["key"]


def samples():
    return [text.strip() for text in SAMPLES.split(";")]


def takes(read, value):
    try:
        read(value)
    except (DiagnosticError, DiagnosticErrors):
        return False
    return True


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft7Validator(json.loads(json.dumps(json_schema(), allow_nan=False)))


def problems(validator, data):
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(data)]


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_specs_are_accepted(validator, path):
    assert problems(validator, yaml.safe_load(path.read_bytes())) == []


def test_the_odd_spellings_are_valid():
    assert [d.message for d in graphdsl.check(SPELLINGS) if d.severity == "error"] == []


@pytest.mark.parametrize("text", ["", "{}", "nodes:\ninputs:\noutputs:\ninit:\nsubgraphs:"])
def test_empty_specs_are_accepted(validator, text):
    assert validator.is_valid(yaml.safe_load(text))


def test_every_field_of_every_model_takes_what_its_reader_takes(validator):
    for model in parts.MODELS:
        schemas = validator.schema["definitions"][model.__name__]["properties"]
        assert schemas.keys() == model.model_fields.keys()
        for name, schema in schemas.items():
            read, field = reader_of(model, name), validator.evolve(schema=schema)
            taken = [text for text in samples() if takes(read, both_readings(text)[0])]
            refused = [text for text in taken if not field.is_valid(both_readings(text)[1])]
            assert taken, (model, name)
            assert refused == [], (model, name)


def test_every_model_is_covered():
    def below(kind):
        return {found for child in kind.__subclasses__() for found in (child, *below(child))}

    ours = {kind for kind in below(Part) if kind.__module__.startswith("graphdsl.schema.")}
    assert ours - {*parts.MODELS} == {nodes.Node, nodes.Op, nodes._Open, nodes.ChosenOp}


def test_descriptions_are_of_fields_that_exist():
    known = {model.__name__: {*model.model_fields} for model in parts.MODELS}
    known["Node"] = known["Use"] | known["Call"] | known["Expression"] | {*nodes.Op.model_fields}
    assert all(known[name] >= described.keys() for name, described in DESCRIPTIONS.items())
    assert known["Spec"] == DESCRIPTIONS["Spec"].keys()


def smallest_node(name):
    return {"op": name} | {f.name: "$p" for f in fields(registry.get(name)) if f.required}


def test_every_op_is_found_in_any_letter_case(validator):
    for index, name in enumerate(registry.names(public=False)):
        node = smallest_node(name) | {"op": (name, name.lower(), name.upper())[index % 3]}
        assert validator.is_valid({"nodes": {"a": node}}), name
        if registry.get(name).public and index % 10 == 0:
            assert not validator.is_valid({"nodes": {"a": node | {"stray": 1}}}), name


def test_every_kind_of_op_field_takes_what_its_reader_takes(validator):
    kinds = {}
    for name in registry.names():
        for field in fields(registry.get(name)):
            kind = (
                (field.attr.kind, field.attr.minimum, bool(field.attr.allowed))
                if field.attr
                else ()
            )
            is_list = bool(field.arg and field.arg.types_attr)
            kinds.setdefault((kind, is_list, field.required), (name, field))
    for (name, field), text in product(kinds.values(), [*samples(), "SaMe", "[$p]"]):
        ours, theirs = both_readings(text)
        if takes(reader_of(nodes.op_model(name), field.name), ours):
            node = smallest_node(name) | {field.name: theirs}
            assert problems(validator, {"nodes": {"a": node}}) == [], (name, field.name, text)


def test_renamed_fields_have_two_spellings(validator):
    for op in map(registry.get, registry.names()):
        for field in (field for field in fields(op) if field.name != field.own_name):
            both = smallest_node(op.name) | {field.name: "$p", field.own_name: "$p"}
            for dropped in ({field.name}, {field.own_name}, set(), {field.name, field.own_name}):
                node = {key: value for key, value in both.items() if key not in dropped}
                assert validator.is_valid({"nodes": {"a": node}}) == takes(nodes.read_node, node)


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("node: {}", "$"),
        ("nodes: [a]", "$.nodes"),
        ("nodes: {a: [x]}", "$.nodes.a"),
        ("nodes: {a: {expr: x, devise: y}}", "$.nodes.a"),
        ("nodes: {a: {features: x}}", "$.nodes.a"),
        ("nodes: {a: {op: Rleu, features: x}}", "$.nodes.a.op"),
        ("nodes: {a: {op: [Relu], features: x}}", "$.nodes.a.op"),
        ("nodes: {a: {op: Relu}}", "$.nodes.a"),
        ("nodes: {a: {op: Relu, features: null}}", "$.nodes.a.features"),
        ("nodes: {a: {op: LeakyRelu, features: x, alpha: 0,5}}", "$.nodes.a"),
        ("nodes: {a: {op: LeakyRelu, features: x, alpha: big}}", "$.nodes.a.alpha"),
        ("nodes: {a: {op: Relu, features: x, T: string}}", "$.nodes.a.T"),
        ("nodes: {a: {op: MirrorPad, input: x, paddings: p, mode: wrap}}", "$.nodes.a.mode"),
        ("nodes: {a: {op: Split, axis: 0, value: x, num_split: 0}}", "$.nodes.a.num_split"),
        ("nodes: {a: {op: AddN, inputs: [x, {op: Neg}]}}", "$.nodes.a.inputs[1]"),
        ("nodes: {a: {op: Neg, x: {value: 1, dtype: flaot}}}", "$.nodes.a.x"),
        ("nodes: {a: {op: NoOp, when: maybe}}", "$.nodes.a.when"),
        ("nodes: {a: {op: NoOp, attrs: {_a: {size: 1}}}}", "$.nodes.a.attrs"),
        ("nodes: {a: {use: f, x: {op: Neg, y: x}}}", "$.nodes.a.x"),
        ("nodes: {a: {use: std.dense, x: x}}", "$.nodes.a"),
        ("nodes: {a: {use: std.dense, x: x, units: 1, unit: 1}}", "$.nodes.a"),
        ("subgraphs: {s: {nodes: {a: {op: Relu, x: x}}}}", "$.subgraphs.s.nodes.a"),
        ("inputs: {x: 'flaot[2]'}", "$.inputs"),
        ("inputs: {x: {shape: [-2]}}", "$.inputs"),
        ("constants: {c: {dtype: int32}}", "$.constants.c"),
        ("variables: {w: {init: xavier}}", "$.variables.w.init"),
        ("gradients: {g: {of: a}}", "$.gradients.g"),
        ("training: {t: {minimize: a, optimizer: lion}}", "$.training.t.optimizer"),
        ("tests: {t: {feed: {x: 1}}}", "$.tests.t"),
    ],
)
def test_mistakes_are_refused_where_they_are(validator, text, where):
    spec = parse(Document("", text, support.ROOT), Report())
    assert not takes(lambda data: read_part(graphdsl.Spec, data), spec) or "std." in text
    assert {error.json_path for error in validator.iter_errors(yaml.safe_load(text))} == {where}


def test_names_that_differ_by_case_alone_keep_their_own_schemas():
    names = ["Abs", "ABS", "abs", "aBs", "abS", "ABs", "AbS", "Neg"]
    schema = dispatch("op", {name: {"required": [name]} for name in names}, {"not": {}})
    validator = jsonschema.Draft7Validator(schema)
    for name, field in product(names, names):
        assert validator.is_valid({"op": name, field: 1}) == (name == field)


def test_the_schema_is_draft_7(validator):
    """Checking every op would take seconds, and they are all made alike."""
    definitions = dict(validator.schema["definitions"])
    for _ in range(5):
        definitions["op_fields"] = definitions["op_fields"]["then"]
    jsonschema.Draft7Validator.check_schema(validator.schema | {"definitions": definitions})


def test_the_command_prints_it_without_tensorflow(validator):
    program = (
        "import sys; from graphdsl.cli.app import run; status = run(['schema']);"
        "sys.exit(status or 'tensorflow' in sys.modules or 'graphdsl.engine.loader' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert json.loads(done.stdout) == validator.schema


def test_the_command_writes_a_file(tmp_path):
    done = support.cli("schema", "-o", tmp_path / "s.json")
    assert (done.returncode, done.stdout) == (0, "")
    assert json.loads((tmp_path / "s.json").read_bytes())["title"] == "graphdsl spec"
