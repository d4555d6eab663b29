import textwrap

import pytest

import graphdsl
from graphdsl.proto import pool


class Workshop:
    """Builds specs from text, in a folder of their own."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, text, name="spec.yaml"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def build(self, text, **options):
        return graphdsl.build(self.write(text), **options)

    def run(self, text, feeds=None, **options):
        results = self.build(text, **options).run(feeds)
        return {name: value.tolist() for name, value in results.items()}

    def proto(self, text, **options):
        return pool.message("GraphDef").FromString(self.build(text, **options).to_bytes())

    def nodes(self, text, **options):
        return {node.name: node for node in self.proto(text, **options).node}

    def check(self, text, **options):
        return graphdsl.check(self.write(text), **options)

    def found(self, text, **options):
        return [(d.line, d.code) for d in self.check(text, **options)]


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)
