"""Deriving the gradients that a spec asks for, as ordinary nodes."""

from graphdsl.passes.gradients.requests import derive

__all__ = ["derive"]
