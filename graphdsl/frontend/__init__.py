"""Compiles a Spec to a Model: params, references, dtypes, subgraphs and functions."""

from graphdsl.frontend.root import Compiled, compile_spec

__all__ = ["Compiled", "compile_spec"]
