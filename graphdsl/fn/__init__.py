"""The functions of expressions, such as `fn.mean(x, axis=-1)`, for a Builder's handles."""

from __future__ import annotations

from collections.abc import Callable as _Callable
from typing import Any as _Any

from graphdsl.builder import operators as _operators
from graphdsl.diagnostics import suggest as _suggest
from graphdsl.frontend.tensor_expressions import functions as _functions


def __getattr__(name: str) -> _Callable[..., _operators.Output]:
    if name == "__all__":
        return __dir__()  # type: ignore[return-value]
    if name not in _functions.FUNCTIONS:
        hint = _suggest(_functions.FOREIGN.get(name, name), _functions.FUNCTIONS)
        raise AttributeError(
            f"there is no function called {name!r}" + (f": {hint}" if hint else "")
        )

    def function(*args: _Any, **keywords: _Any) -> _operators.Output:
        return _operators.apply(name, *args, **keywords)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = _functions.usage(name)
    return function


def __dir__() -> list[str]:
    return sorted(_functions.FUNCTIONS)
