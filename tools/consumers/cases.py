"""Seeded random specs, with the values that TensorFlow's eager Python API gives for them."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from graphdsl import registry
from tools.consumers.real import agrees

FEEDS = 3
DTYPES = ("float32", "int32", "int64", "bool", "float64", "float16", "uint8", "int8", "string")
_WORDS = np.array([b"x y", b"a", b"Cat", b"the Mat", b"12", b" 7.5 "], object)
_RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 6)
_MOST_ITEMS = 3000
# The lowest and the highest value, and whether zero may be among them.
DOMAINS = {
    "any": (-6, 6, True),
    "positive": (0.25, 6, False),
    "nonzero": (-6, 6, False),
    "unit": (-0.9, 0.9, True),
    "above one": (1.25, 6, False),
    "small": (0, 3, True),
}


class Unfit(Exception):
    """What was drawn is not a valid or not a stable computation."""


@dataclass(eq=False)
class Tensor:
    name: str
    values: list[np.ndarray]  # for each feed
    is_computed: bool = False

    @property
    def shape(self) -> list[int]:
        return list(self.values[0].shape)

    @property
    def rank(self) -> int:
        return self.values[0].ndim

    @property
    def dtype(self) -> str:
        return "string" if self.values[0].dtype == object else self.values[0].dtype.name


@dataclass
class Case:
    """A spec that grows by one op at a time. An operand is an earlier result where one fits."""

    seed: str
    dtype: str = "float32"  # of the next op
    inputs: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)
    nodes: dict = field(default_factory=dict)
    fed: list[Tensor] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.choice, self.between = self.random.choice, self.random.randint
        self.open_axes = self.choice((0, 0, 0, 0, 1, 1, 9))  # how many of an input's are unknown
        self.feeds_settings = self.chance(0.15)
        self.setting_dtype = "int64" if self.chance(0.08) else "int32"

    def chance(self, share: float = 0.5) -> bool:
        return self.random.random() < share

    def sizes(self, rank: int, least: int = 1) -> list[int]:
        choices = (1, 2, 2, 3, 3, 4, 5) if rank < 5 else (1, 2, 2, 3)
        return [max(least, self.choice(choices)) for _ in range(rank)]

    def tensor(self, low: int = 0, high: int = 6, domain="any", least=1, dtype=None) -> Tensor:
        """Returns a tensor of a rank from `low` to `high`, with no axis shorter than `least`."""
        fits = [
            t
            for t in self._candidates(dtype or self.dtype, domain)
            if low <= t.rank <= high and min(t.shape, default=least) >= least
        ]
        if fits:
            return self.choice([t for t in fits if t.name not in self.used] or fits)
        rank = self.choice([rank for rank in _RANKS if low <= rank <= high])
        return self.feed(self._drawn(self.sizes(rank, least), dtype or self.dtype, domain))

    def shaped(self, shape, domain="any", dtype=None, constant=0.4) -> Tensor:
        """Returns a tensor of this shape, which is a constant with the given probability."""
        dtype = dtype or self.dtype
        if self.chance(constant):
            return self.constant(self._drawn(shape, dtype, domain)[0])
        fits = [t for t in self._candidates(dtype, domain) if t.shape == list(shape)]
        return self.choice(fits) if fits else self.feed(self._drawn(shape, dtype, domain))

    def weights(self, shape, domain="any") -> Tensor:
        return self.shaped(shape, domain, constant=0.75)

    def setting(self, value, dtype=None) -> Tensor:
        """Returns an axis, a shape or the like: nearly always a constant."""
        is_text = dtype == "string"
        array = np.array(value, bytes if is_text else dtype or self.setting_dtype)
        array = array.astype(object) if is_text else array
        if self.feeds_settings and self.chance(0.6):
            return self.feed([array] * FEEDS, open_axes=0)
        return self.constant(array)

    def indices(self, shape, limits, dtype=None) -> Tensor:
        dtype = dtype or self.choice(("int32", "int32", "int64"))
        values = [np.array(self.numbers.integers(0, limits, shape), dtype) for _ in range(FEEDS)]
        return self.constant(values[0]) if self.chance(0.3) else self.feed(values, open_axes=0)

    def axis(self, rank: int) -> int:
        return self.choice((-1, rank - 1, self.between(-rank, rank - 1), self.between(0, rank - 1)))

    def constant(self, array: np.ndarray) -> Tensor:
        tensor = Tensor(f"c{len(self.constants)}", [array] * FEEDS)
        items = [i.decode() if isinstance(i, bytes) else i for i in array.ravel().tolist()]
        self.constants[tensor.name] = {"value": items, "dtype": tensor.dtype, "shape": tensor.shape}
        return tensor

    def feed(self, values: list[np.ndarray], open_axes: int | None = None) -> Tensor:
        self.fed.append(tensor := Tensor(f"x{len(self.inputs)}", values))
        count = self.open_axes if open_axes is None else open_axes
        dims = ["?" if axis < count else str(size) for axis, size in enumerate(tensor.shape)]
        self.inputs[tensor.name] = f"{tensor.dtype}[{', '.join(dims)}]"
        return tensor

    def add(self, op: str, *inputs, ports: int | None = None, **attrs) -> None:
        """Adds a node, of which the first `ports` outputs are results."""
        signature, name = registry.get(op), f"n{len(self.nodes)}"
        given = {
            signature.spelling(a.name): i for a, i in zip(signature.inputs, inputs, strict=True)
        }
        attrs = {signature.spelling(key): value for key, value in attrs.items()}
        runs = [_evaluated(op, given, attrs, lambda t, i=i: t.values[i]) for i in range(FEEDS)]
        operands = [t for item in inputs for t in (item if isinstance(item, list) else [item])]
        for index, run in enumerate(runs if any(t.is_computed for t in operands) else ()):
            for sign in (1, -1, 0):
                near = _evaluated(op, given, attrs, lambda t, i=index, s=sign: self._near(t, i, s))
                if not all(map(agrees, near[:ports], run)):
                    raise Unfit
        columns = list(zip(*runs, strict=True))[:ports]
        if not all(_is_tame(value) for column in columns for value in column):
            raise Unfit
        fields = {key: _each(item, lambda t: t.name) for key, item in given.items()}
        self.nodes[name] = {"op": op, **fields, **attrs}
        self.used.update(t.name for t in operands)
        for port, values in enumerate(columns):
            label = name if len(runs[0]) == 1 else f"{name}:{port}"
            self.results.append(Tensor(label, list(values), is_computed=True))

    def outputs(self) -> dict[str, Tensor]:
        return {t.name.replace(":", "_"): t for t in self.results if t.name not in self.used}

    def spec(self) -> dict:
        return {
            "inputs": {name: item for name, item in self.inputs.items() if name in self.used},
            "constants": {name: item for name, item in self.constants.items() if name in self.used},
            "nodes": self.nodes,
            "outputs": {name: tensor.name for name, tensor in self.outputs().items()},
        }

    def feeds(self) -> list[dict[str, np.ndarray]]:
        return [
            {t.name: t.values[i] for t in self.fed if t.name in self.used} for i in range(FEEDS)
        ]

    def expected(self) -> list[dict[str, np.ndarray]]:
        return [{name: t.values[i] for name, t in self.outputs().items()} for i in range(FEEDS)]

    def _candidates(self, dtype: str, domain: str) -> list[Tensor]:
        def is_within(value: np.ndarray) -> bool:
            low, high, has_zero = DOMAINS[domain]
            return (
                low <= value.min() and value.max() <= high and (has_zero or abs(value).min() > 0.1)
            )

        same = (t for t in self.results if t.dtype == dtype)
        steady = (t for t in same if len({value.shape for value in t.values}) == 1)
        return [t for t in steady if domain == "any" or all(map(is_within, t.values))]

    def _drawn(self, shape, dtype: str, domain: str) -> list[np.ndarray]:
        """The first feed has whole numbers and halves, for ties and rounding. The others do not."""
        low, high, has_zero = DOMAINS[domain]
        size, values = math.prod(shape), []
        for index in range(FEEDS):
            if dtype == "string":
                flat = self.numbers.choice(_WORDS, size)
            elif dtype == "bool":
                flat = self.numbers.random(size) < (0.5, 0.9, 0.1)[index]
            elif dtype.startswith("float"):
                flat = self.numbers.uniform(low, high, size) / (3 if low < -1 and index == 2 else 1)
                flat = flat if index else np.clip(np.round(flat * 2) / 2, low, high)
            else:
                least = max(math.ceil(low), 0) if dtype == "uint8" else math.ceil(low)
                flat = self.numbers.integers(least, int(high) + 1, size)
                overflows = index == 1 and domain == "any" and dtype in ("int8", "uint8")
                flat = flat * 21 + 100 * (dtype == "uint8") if overflows else flat
            if not has_zero:
                flat = np.where(abs(flat) < 0.25, 2, flat)
            values.append(flat.astype(object if dtype == "string" else dtype).reshape(shape))
        return values

    def _near(self, tensor: Tensor, index: int, sign: int) -> np.ndarray:
        """Returns a value as another implementation might have computed it."""
        value = tensor.values[index]
        if not tensor.is_computed or value.dtype.kind != "f":
            return value
        if not sign:
            return np.array(value.astype(float).round(4), value.dtype)
        noise = np.random.default_rng(0).uniform(0.2, 1, value.shape) * sign
        return np.array(
            value + noise * (abs(value) + 1) * np.finfo(value.dtype).eps * 30, value.dtype
        )


def _each(item, function):
    return list(map(function, item)) if isinstance(item, list) else function(item)


def _evaluated(op: str, given: dict, attrs: dict, value_of) -> list[np.ndarray]:
    def operand(tensor: Tensor):
        return tf.constant(value_of(tensor), tensor.dtype)

    try:
        outputs = getattr(tf.raw_ops, op)(
            **{k: _each(v, operand) for k, v in given.items()}, **attrs
        )
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise Unfit(error) from None
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    return [np.array(t.numpy(), object if t.dtype == tf.string else None) for t in outputs]


def _is_tame(value: np.ndarray) -> bool:
    """False for what no two implementations need agree on, and for what is empty or large."""
    is_number = value.dtype.kind in "fi"
    return 0 < value.size <= _MOST_ITEMS and (not is_number or bool(abs(value).max() < 3000))
