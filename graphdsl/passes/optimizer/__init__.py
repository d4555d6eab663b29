"""The same outputs from a smaller, faster graph."""

from graphdsl.passes.optimizer.driver import fold_conditions, fold_constants, optimize

__all__ = ["fold_conditions", "fold_constants", "optimize"]
