"""The JSON Schema of a spec, for editors. It refuses only what graphdsl is sure to refuse."""

from graphdsl.schema.json_schema.document import json_schema

__all__ = ["json_schema"]
