"""Checks that TensorFlow lacks: what it accepts in a graph and then fails on, or gets wrong."""

from graphdsl.rules.walk import check, findings

__all__ = ["check", "findings"]
