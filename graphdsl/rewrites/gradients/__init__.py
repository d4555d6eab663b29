"""Deriving the gradients that a spec asks for, as ordinary nodes."""

from graphdsl.rewrites.gradients.requests import derive

__all__ = ["derive"]
