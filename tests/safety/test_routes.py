"""Random specs give NumPy's answers by every route, with their sources deleted."""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import graphdsl

WORDS = ["ant", "bee", "cat", "dog"]
SEEDS = range(int(os.environ.get("GRAPHDSL_ROUTE_SEEDS", "24")))


class Maker:
    """Grows a spec and its answer together. Each step maps a [batch] tensor to another.

    Values are small whole numbers, so that float16 holds them exactly.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice(["float32", "float16"])
        inputs = {"x": f"{self.dtype}[batch]", "word": "string[batch]"}
        sections = ("variables", "nodes", "subgraphs", "constants")
        self.spec = {"inputs": inputs, "init": [], **{name: {} for name in sections}}
        self.feeds = {"x": [1, -2, 3], "word": ["bee", "eel", "dog"]}
        self.weights, self.files, self.names = {}, {}, (f"n{i}" for i in range(1000))
        self.changes_state = False
        tensor, self.answer = "x", np.array(self.feeds["x"], float)
        for _ in range(self.random.randint(2, 5)):
            tensor, self.answer = self.step(tensor, self.answer)
        if self.random.random() < 0.15:
            tensor, self.answer = self.counted(tensor, self.answer)
        length = {"op": "StringLength", "input": "word"}
        self.spec["outputs"] = {"y": tensor, "length": length}

    def add(self, entry, section="nodes"):
        self.spec[section][name := next(self.names)] = entry
        return name

    def cast(self, tensor):
        return {"op": "Cast", "x": tensor, "DstT": self.dtype}

    def step(self, x, value):
        kinds = (self.constant, self.variable, self.default, self.table, self.asset)
        given, body, amount = self.random.choice(kinds)()
        added = {"op": "AddV2", "x": "x", "y": body}
        part = self.add({"inputs": ["x", *given], "outputs": {"x": added}}, "subgraphs")
        args = {"x": x, **given}
        how = self.random.choice(["use", "repeat", "call", "branch", "loop"])
        if how in ("use", "repeat"):
            count = 2 if how == "repeat" else 1
            return self.add({"use": part, "repeat": count, **args}), value + count * amount
        if how == "call":
            return self.add(
                {"op": "StatefulPartitionedCall", "f": part, "args": args}
            ), value + amount
        if how == "branch":
            other = self.add(
                {"inputs": ["x"], "outputs": {"x": {"op": "Neg", "x": "x"}}}, "subgraphs"
            )
            limit = self.random.choice([0, 9])
            test = {"op": "Greater", "x": "$batch", "y": limit}
            node = {
                "op": "If",
                "cond": test,
                "input": args,
                "then_branch": part,
                "else_branch": other,
            }
            return self.add(node), value + amount if limit == 0 else -value
        turn = self.spec["subgraphs"][part]
        turn["inputs"].append("i")
        turn["outputs"]["i"] = {"op": "AddV2", "x": "i", "y": 1}
        go = self.add(
            {"inputs": ["i"], "outputs": {"go": {"op": "Less", "x": "i", "y": 3}}}, "subgraphs"
        )
        loop = self.add({"op": "While", "input": {**args, "i": 0}, "cond": go, "body": part})
        return f"{loop}.x", value + 3 * amount

    # Each returns a step's arguments, the node in its body, and what that gives.

    def constant(self):
        self.files[name := f"{next(self.names)}.npy"] = values = np.arange(20) % 3
        given = self.add({"file": name, "dtype": self.dtype}, "constants")
        return {"c": given}, {"op": "Max", "input": "c", "axis": 0}, values.max()

    def variable(self):
        value, is_trained = self.random.randint(-5, 5), self.random.random() < 0.5
        entry = {"dtype": self.dtype, "shape": [], "init": "he_normal" if is_trained else value}
        self.weights[name := self.add(entry, "variables")] = value
        return {"w": name}, "w", value

    def default(self):
        name = self.add({"dtype": self.dtype, "shape": [], "default": 7}, "inputs")
        if self.random.random() < 0.5:
            self.feeds[name] = -4
        return {"d": name}, "d", self.feeds.get(name, 7)

    def table(self):
        words, how = self.random.sample(WORDS, 3), self.random.choice(["file", "static", "mutable"])
        op = "MutableHashTableV2" if how == "mutable" else "HashTableV2"
        table = self.add({"op": op, "key_dtype": "string", "value_dtype": "int64"})
        if how == "file":
            self.files[name := f"{table}.txt"] = "\n".join(words)
            fill = {"filename": {"asset": name}, "key_index": -2, "value_index": -1}
            fill["op"] = "InitializeTableFromTextFileV2"
        else:
            fill = {"op": "LookupTableImportV2", "keys": {"value": words}, "values": [0, 1, 2]}
        self.spec["init"].append(self.add({**fill, "table_handle": table}))
        find = {"op": "LookupTableFindV2", "table_handle": "t", "keys": "w", "default_value": -1}
        found = [words.index(word) if word in words else -1 for word in self.feeds["word"]]
        return {"t": table, "w": "word"}, self.cast(find), np.array(found)

    def asset(self):
        self.files[name := f"{next(self.names)}.txt"] = text = "x" * self.random.randint(0, 5)
        path = self.add({"asset": name}, "constants")
        if self.random.random() < 0.4:  # as TensorFlow 2 keeps one
            handle = self.add({"op": "VarHandleOp", "dtype": "string", "shape": []})
            self.spec["init"].append(
                self.add({"op": "AssignVariableOp", "resource": handle, "value": path})
            )
            path = self.add({"op": "ReadVariableOp", "resource": handle, "dtype": "string"})
        length = {"op": "StringLength", "input": {"op": "ReadFile", "filename": "p"}}
        return {"p": path}, self.cast(length), len(text)

    def counted(self, x, value):
        self.changes_state = True
        self.weights[count := self.add({"dtype": self.dtype, "shape": []}, "variables")] = 0
        bump = self.add({"op": "AssignAddVariableOp", "resource": count, "value": 1})
        return self.add({"op": "AddV2", "x": x, "y": count, "after": bump}), value + 1

    def write(self, folder):
        folder.mkdir()
        (folder / "spec.yaml").write_text(yaml.safe_dump(self.spec))
        for name, content in self.files.items():
            if isinstance(content, str):
                (folder / name).write_text(content)
            else:
                np.save(folder / name, content)
        np.savez(folder / "w.npz", **self.weights)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_gives_the_same_answers(desk, seed):
    made = Maker(seed)
    made.write(Path("source"))
    weights = "--weights source/w.npz" if made.weights else ""
    feeds = " ".join(f'--feed "{name}={value}"' for name, value in made.feeds.items())
    expected = {"y": made.answer.tolist(), "length": [3, 3, 3]}

    def agrees(model, flags=""):
        assert desk.results(f"{model} {feeds} {flags} --fetch y --fetch length") == expected, model

    def freeze(spec, target, flags=""):
        command = f"build {spec} --freeze -o {target}/model.pb {flags}"
        if made.changes_state:
            desk.refused(command, "frozen-assignment")
        return [] if made.changes_state else [desk.ok(command) and f"{target}/model.pb"]

    agrees("source/spec.yaml", weights)
    desk.ok(f"export source/spec.yaml -o first/export {weights}")
    first = ["first/export", *freeze("source/spec.yaml", "first", weights)]
    shutil.rmtree("source")
    for number, model in enumerate(first):
        agrees(model)
        assert not desk.holds(model, os.fsencode(Path.cwd()))
        desk.ok(f"import {model} -o second/{number}/spec.yaml")
    desk.ok("export first/export -o second/again")
    shutil.rmtree("first")
    agrees("second/again")
    agrees("second/0/spec.yaml")
    if first[1:]:
        # A GraphDef's spec has its `init` as any other node.
        graphdsl.build("second/1/spec.yaml").save("second/rebuilt.pb")
        agrees("second/rebuilt.pb")
    desk.ok("export second/0/spec.yaml -o third/export")
    third = ["third/export", *freeze("second/0/spec.yaml", "third")]
    shutil.rmtree("second")
    for model in third:
        agrees(model)
        assert not desk.holds(model, os.fsencode(Path.cwd()))
