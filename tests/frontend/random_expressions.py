"""Random expressions, each with the value that NumPy gives for the same text."""

import math
import random
import re
from typing import NamedTuple

import numpy as np
from scipy import special

SHAPES = [(), (1,), (3,), (2, 3), (2, 1), (3, 3), (4, 2, 3), (2, 1, 3, 2), (0,), (0, 3), (2, 0, 3)]
DTYPES = ["float64", "float32", "int32", "int64", "uint8", "bool"]


def _gelu(x, approximate=False):
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * special.ndtr(x)


def _arange(*bounds, dtype=None):
    is_float = any(isinstance(bound, float) for bound in bounds)
    return np.arange(*bounds).astype(dtype or ("float32" if is_float else "int32"))


NUMPY = {name: getattr(np, name) for name in dir(np) if name[0] != "_"} | {
    "true": True,
    "false": False,
    "len": len,
    "str": str,
    "arange": _arange,
    "astype": lambda x, dtype: np.asarray(x).astype(dtype),
    "erf": special.erf,
    "erfc": special.erfc,
    "gelu": _gelu,
    "log_softmax": lambda x, axis=-1: special.log_softmax(x, axis),
    "logsumexp": special.logsumexp,
    "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softmax": lambda x, axis=-1: special.softmax(x, axis),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def _calls(names, *forms):
    return [f"{name}({form})" for name in names.split() for form in forms]


def _infix(symbols):
    forms = ("<a> {} <b>", "<a> {} <n>", "<n> {} <a>")
    return [form.format(symbol) for symbol in symbols.split() for form in forms]


_REDUCED = ("<a>", "<a>, <axis>", "<a>, axis=<axes>, keepdims=<flag>", "<a>, keepdims=true")
_SMOOTH = (
    "exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal sin cos tan sinh cosh tanh asin acos"
)
_SMOOTH += " atan asinh acosh atanh erf erfc sigmoid softplus silu gelu"

# Each row has the kinds of dtype that <a>, <b> and <c> may share, whether the result is "exact",
# "rounded" or "jumps" (so that its operands must be exact), and the templates.
ROWS = [
    ("fiu", "rounded", [*_infix("+ - *"), "<a> @ <b>", "<a> ** 2"]),
    ("fiu", "rounded", _calls("add subtract multiply", "<a>, <b>") + _calls("square", "<a>")),
    ("b", "exact", ["<a> + <b>", "<a> * <b>", "<a> < <b>", "<a> == <b>"]),
    ("f", "rounded", [*_infix("/ **"), *_calls("divide pow atan2 logaddexp", "<a>, <b>")]),
    ("i", "rounded", ["<a> ** 3", "pow(<a>, abs(<b>) % 3)"]),
    ("f", "rounded", [*_calls(_SMOOTH, "<a>"), "gelu(<a>, approximate=true)"]),
    ("fiu", "jumps", [*_infix("// % == != < <= > >="), "<a> // 0.1", "<a> % 0.1"]),
    ("fiu", "jumps", _calls("floor_divide remainder equal not_equal less less_equal", "<a>, <b>")),
    ("fiu", "jumps", _calls("greater greater_equal", "<a>, <b>")),
    ("fiu", "jumps", _calls("sign floor ceil round trunc isnan isinf isfinite", "<a>")),
    ("fiu", "exact", ["-<a>", "+<a>", *_calls("abs negative positive relu real imag conj", "<a>")]),
    ("fiu", "exact", _calls("maximum minimum", "<a>, <b>", "<a>, <n>")),
    ("fiu", "exact", _calls("clip", "<a>, <n>, <n>", "<a>, <b>, <c>", "<a>, None, <n>")),
    ("iub", "exact", ["<a> & <b>", "<a> | <b>", "<a> ^ <b>", "~<a>", "bitwise_invert(<a>)"]),
    ("iub", "exact", _calls("bitwise_and bitwise_or bitwise_xor", "<a>, <b>")),
    ("iu", "exact", ["<a> << 2", "<a> >> 1", "<a> & <n>"]),
    ("iu", "exact", _calls("bitwise_left_shift bitwise_right_shift", "<a>, <b> % 4")),
    ("fiub", "jumps", _calls("logical_and logical_or logical_xor", "<a>, <b>")),
    ("fiub", "jumps", ["logical_not(<a>)", *_calls("any all", *_REDUCED)]),
    ("fiub", "exact", ["where(<mask>, <a>, <b>)", "<a> if <flag> else <b>", "<a>[<mask>]"]),
    ("fiu", "exact", ["where(<mask>, <a>, <n>)"]),
    ("fiub", "rounded", _calls("sum prod mean var std", *_REDUCED)),
    (
        "f",
        "rounded",
        ["var(<a>, <axis>, ddof=1)", "<a>.sum(<axis>)", *_calls("logsumexp", *_REDUCED)],
    ),
    ("fiub", "exact", _calls("max min", *_REDUCED)),
    ("fiub", "jumps", _calls("argmax argmin", "<a>", "<a>, <axis>, keepdims=<flag>")),
    ("fiub", "rounded", _calls("cumsum cumprod", "<a>", "<a>, <axis>")),
    ("f", "rounded", _calls("softmax log_softmax", "<a>", "<a>, axis=<axis>")),
    ("fi", "rounded", ["matmul(<a>, <b>)", "einsum('...i,...i->...', <a>, <b>)"]),
    ("f", "rounded", ["einsum('ij, kj', <a>, <b>)", "einsum('ij,kj,kl->li', <a>, <b>, <c>)"]),
    ("fiub", "exact", ["<a>[<index>]"] * 12 + ["<a>.T", "<a>.mT", "matrix_transpose(<a>)"]),
    ("fiub", "exact", _calls("take", "<a>, <ids>", "<a>, <ids>, axis=<axis>")),
    ("fiub", "exact", _calls("reshape", "<a>, -1", "<a>, [-1, 3]", "<a>, <a>.shape[::-1]")),
    ("fiub", "exact", ["<a>.reshape(1, -1)", "reshape(<a>, [*shape(<a>), 1])", "ravel(<a>)"]),
    (
        "fiub",
        "exact",
        [*_calls("transpose", "<a>", "<a>, <order>"), "swapaxes(<a>, <axis>, <axis>)"],
    ),
    (
        "fiub",
        "exact",
        _calls("concat stack", "[<a>, <b>]", "(<a>, <b>, <a>), axis=<axis>", "[<a>]"),
    ),
    ("fiub", "exact", ["concat([<a>, <b>], axis=None)", "broadcast_to(<a>, <b>.shape)"]),
    ("fiub", "exact", _calls("expand_dims squeeze flip", "<a>, <axis>", "<a>, <axes>")),
    ("fiub", "exact", _calls("squeeze flip zeros_like ones_like asarray", "<a>")),
    ("fiub", "exact", _calls("tril triu", "<a>[..., None, :]", "<a>.mT, -1")),
    ("fiub", "exact", _calls("zeros_like ones_like", "<a>, <dtype>") + ["full_like(<a>, 1)"]),
    ("fiub", "exact", [*_calls("zeros ones", "<a>.shape, <dtype>"), "full(<a>.shape, 2, <dtype>)"]),
    ("fiub", "jumps", ["astype(abs(<a>), <dtype>)", "<a>.astype(float64)", "<a>.astype(bool)"]),
    ("fi", "rounded", ["<a> * <b>.shape[-1]", "<a> + size(<b>)", "<a> - len(<b>) * ndim(<c>)"]),
    ("f", "rounded", ["<a> / (1 + len(<b>)) ** 0.5", "<a> * len(str(12))"]),
    (
        "i",
        "exact",
        _calls("arange", "len(<a>)", "<k>, len(<a>), <step>", "<k>, <k>, <step>, dtype=int64"),
    ),
    ("i", "rounded", ["arange(0.5, len(<a>), 0.25)", "arange(-1.0, <k>, 0.4)"]),
]
TEMPLATES = [(kinds, mode, text) for kinds, mode, texts in ROWS for text in texts]


class Case(NamedTuple):
    text: str
    value: np.ndarray
    is_exact: bool = True
    depth: int = 0
    epsilon: float = 1e-16  # of the narrowest float in it


class Unsuitable(Exception):
    pass


def evaluate(text, feeds):
    with np.errstate(all="raise", under="ignore"):
        return np.asarray(eval(text, dict(NUMPY), dict(feeds)))


class Maker:
    def __init__(self, seed, dtypes=DTYPES):
        self.random, values = random.Random(seed), np.random.default_rng(seed)
        self.feeds, self.inputs = {}, {}
        for dtype in dtypes:
            for shape in SHAPES:
                name = f"{dtype[0]}{len(self.feeds)}"
                if dtype[0] == "f":
                    value = values.uniform(
                        *self.random.choice([(-2, 2), (0.1, 0.9), (1.1, 3)]), shape
                    )
                    value = np.round(value * 2) / 2 if dtype == "float32" and seed % 2 else value
                else:
                    value = values.integers(
                        {"i": -3}.get(dtype[0], 0), 2 if dtype == "bool" else 4, shape
                    )
                self.feeds[name] = np.asarray(value).astype(dtype)
                dims = [self.random.choice([size, size, None]) for size in shape]
                self.inputs[name] = {"dtype": dtype, "shape": dims, "allow": ["unused-input"]}
        self.pool = [Case(name, value) for name, value in self.feeds.items()]

    def cases(self, templates=TEMPLATES):
        """Yields one case of each template. Earlier ones are the operands of later ones."""
        for template in self.random.sample(templates, len(templates)):
            for _ in range(400):
                try:
                    case = self._attempt(*template)
                except Exception:  # NumPy refuses these operands, or they are Unsuitable
                    continue
                if case.depth < 3 and case.value.size < 100 and len(case.text) < 150:
                    self.pool.append(case._replace(text=f"({case.text})"))
                yield case
                break

    def _attempt(self, kinds, mode, template):
        pool = [c for c in self.pool if c.is_exact or mode != "jumps"]
        first = self.random.choice([c for c in pool if c.value.dtype.kind in kinds])
        dtype, used = first.value.dtype, {"a": first}
        if dtype.name not in DTYPES or ("0.1" in template and dtype.kind != "f"):
            raise Unsuitable
        if "@" in template and dtype.kind == "u":
            raise Unsuitable  # TensorFlow has no kernel

        def fill(slot):
            if slot[1] in "bc":
                used.setdefault(
                    slot[1], self.random.choice([c for c in pool if c.value.dtype == dtype])
                )
            return used[slot[1]].text if slot[1] in used else self._slot(slot[1], first.value)

        text = re.sub(r"<(\w+)>", fill, template)
        shapes = [c.value.shape for c in used.values()]
        if "einsum" in template and any(1 in shape[-2:] for shape in shapes):
            raise Unsuitable  # the op does not broadcast an axis that has a label
        if re.match("(log_)?softmax|logsumexp", template) and not shapes[0]:
            raise Unsuitable  # SciPy takes a scalar for a vector
        if "[<mask>]" in template and any(
            0 in self.feeds[n].shape for n in re.findall(r"b\d+", text)
        ):
            raise Unsuitable  # NumPy lets an empty mask have any shape
        value = evaluate(text, self.feeds)
        if not np.all(np.abs(value.astype(float)) < 1e4):
            raise Unsuitable
        is_exact = all(c.is_exact for c in used.values())
        is_exact &= mode != "rounded" or value.dtype.kind != "f"
        epsilon = max(
            1e-7 if "float32" in (dtype, value.dtype) else 0, *(c.epsilon for c in used.values())
        )
        return Case(text, value, is_exact, 1 + max(c.depth for c in used.values()), epsilon)

    def _slot(self, name, x):
        choice, rank = self.random.choice, x.ndim
        axes = [i - choice([0, rank]) for i in self.random.sample(range(rank), rank)]
        if name in ("mask", "ids"):
            kinds = "b" if name == "mask" else "iu"
            names = [
                n for n, value in self.feeds.items() if value.dtype.kind in kinds and value.ndim
            ]
            found = choice(names if name == "mask" else [*names, "[0, -1]", "[[1], [-2]]"])
            if name == "ids" and not x.size:
                raise Unsuitable  # NumPy checks indices only if it has something to take
            return found
        if name == "index":
            items = [self._index_item(x) for _ in range(self.random.randint(1, rank + 1))]
            if sum(item[0] in "iu[" for item in items) > 1:
                raise Unsuitable
            return ", ".join(items)
        if name == "n":
            numbers = {"f": [2, 0.5, "(-1.5)", 3.0], "i": [2, 3, "(-2)"]}
            return str(choice(numbers.get(x.dtype.kind, [1, 3])))
        if name == "axis":
            return str(choice(axes))
        return str(
            {
                "axes": tuple(axes[: self.random.randint(0, rank)]),
                "order": axes,
                "flag": choice(["true", "False"]),
                "dtype": choice(DTYPES),
                "k": self.random.randint(-3, 5),
                "step": choice([1, 2, -1, -2]),
            }[name]
        )

    def _index_item(self, x):
        choice = self.random.choice
        scalars = [n for n, v in self.feeds.items() if v.dtype.kind == "i" and not v.ndim]
        bounds = ["", "", 0, 1, 2, -1, -2, 9, -9, *(f"+{name}" for name in scalars)]
        kind = choice(["slice"] * 4 + ["int", "int", "ids", "scalar", "None", "..."])
        if kind == "slice":
            return f"{choice(bounds)}:{choice(bounds)}{choice(['', '', ':2', ':-1', ':-2'])}"
        if kind == "ids":
            return self._slot("ids", x)
        return str({"int": choice([0, 1, -1, -2]), "scalar": choice(scalars)}.get(kind, kind))
