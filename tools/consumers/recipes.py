"""How to draw a valid node of each common op, over its attributes, ranks and kinds of operand."""

import math

import numpy as np

from tools.consumers.cases import DTYPES, FEEDS

RECIPES = {}


def recipe(ops):
    def enter(function):
        RECIPES.update(dict.fromkeys(ops.split(), function))
        return function

    return enter


def _unary(domain):
    return lambda c, op: c.add(op, c.tensor(domain=domain))


recipe(
    "Abs Asinh Atan Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Identity Invert LogicalNot Neg "
    "OnesLike PreventGradient Rank Relu Relu6 Rint Round Sign Sin Sinh Snapshot "
    "Softsign Square StopGradient StringLength StringLower StringUpper ZerosLike"
)(_unary("any"))
recipe("Digamma Inv Lgamma Log Log1p Reciprocal Rsqrt Sqrt")(_unary("positive"))
recipe("Acos Asin Atanh Erfinv Tan")(_unary("unit"))
recipe("Acosh")(_unary("above one"))


def _broadcastable(c, shape):
    kind = c.between(0, 5)
    if kind < 4:
        return [shape, shape, [], shape[-1:]][kind]
    return [c.choice((size, 1)) for size in shape][c.choice((0, c.between(0, len(shape)))) :]


def _binary(first, second):
    def draw(c, op):
        if c.chance(0.25):
            y = c.tensor(domain=second)
            x = c.shaped(_broadcastable(c, y.shape), first)
        else:
            x = c.tensor(domain=first)
            wide = [c.choice((1, 1, 3)) if size == 1 else size for size in x.shape]
            y = c.shaped(_broadcastable(c, wide), second)
        c.add(op, x, y)

    return draw


recipe(
    "Add AddV2 BitwiseAnd BitwiseOr BitwiseXor DivNoNan Equal Greater GreaterEqual Less LessEqual "
    "LogicalAnd LogicalOr Maximum Minimum Mul MulNoNan NotEqual SquaredDifference Sub"
)(_binary("any", "any"))
recipe("Atan2 Div FloorDiv FloorMod Mod RealDiv TruncateDiv TruncateMod Xdivy")(
    _binary("any", "nonzero")
)
recipe("Xlog1py Xlogy")(_binary("any", "positive"))
recipe("LeftShift Pow RightShift")(_binary("positive", "small"))


@recipe("EluGrad Relu6Grad ReluGrad RsqrtGrad SigmoidGrad SoftplusGrad TanhGrad")
def _same_shapes(c, op):
    c.add(op, x := c.tensor(), c.shaped(x.shape, constant=0.1))


@recipe("AddN Pack ConcatV2 Concat IdentityN")
def _lists(c, op):
    x = c.tensor(low=int(op in ("Concat", "ConcatV2")), high=5)
    axis, items = c.axis(x.rank + (op == "Pack") or 1), [x]
    for _ in range(c.between(op != "Pack", 2)):
        shape = x.shape
        if op in ("Concat", "ConcatV2"):
            shape[axis] = c.between(1, 3)
        items.insert(c.between(0, 1), c.shaped(shape, constant=0.2))
    if op == "Concat":
        c.add(op, c.setting(axis % x.rank), items)
    elif op == "ConcatV2":
        c.add(op, items, c.setting(axis))
    else:
        c.add(op, items, **{"axis": axis} if op == "Pack" else {})


def _far_out(x):
    """Gives an input one feed of values whose exponentials overflow."""
    if not x.is_computed:
        x.values[1] = np.array(x.values[1] * 20, x.dtype)
    return x


recipe("Elu Selu Sigmoid Softplus Tanh")(lambda c, op: c.add(op, _far_out(c.tensor())))


@recipe("IsFinite IsInf IsNan")
def _not_finite(c, op):
    shape, special = c.sizes(c.between(1, 6), least=2), (1.5, np.nan, np.inf, -np.inf)
    c.add(op, c.feed([c.numbers.choice(special, shape).astype(c.dtype) for _ in range(FEEDS)]))


@recipe("LeakyRelu")
def _leaky(c, op):
    c.add(op, c.tensor(), alpha=c.choice((0.2, 0.1, 0.5, 1.5)))


@recipe("Cast")
def _cast(c, op):
    target = c.choice([name for name in DTYPES if name not in ("string", c.dtype)])
    is_unsigned = target == "uint8" and c.dtype != "bool"
    x = c.tensor(domain="small" if is_unsigned else "any")
    if target.endswith("int8") and c.dtype in ("int32", "int64") and not x.is_computed:
        x.values = [value * np.array(90, c.dtype) for value in x.values]  # these wrap around
    c.add(op, x, DstT=target)


@recipe("Shape Size")
def _shape(c, op):
    c.add(op, c.tensor(low=1), out_type=c.choice(("int32", "int32", "int64")))


@recipe("ShapeN")
def _shapes(c, op):
    c.add(op, [c.tensor(low=1), c.tensor(low=1)])


@recipe("EnsureShape")
def _ensure(c, op):
    c.add(op, x := c.tensor(), shape=x.shape)


@recipe("CheckNumerics")
def _check(c, op):
    c.add(op, c.tensor(), message="bad")


@recipe("ClipByValue")
def _clip(c, op):
    c.add(op, c.tensor(), c.setting(1, c.dtype), c.setting(3, c.dtype))


@recipe("Select SelectV2")
def _select(c, op):
    x = c.tensor()
    if op == "Select":
        test, other = c.choice((x.shape, x.shape, x.shape[:1], [])), x.shape
    else:
        test, other = _broadcastable(c, x.shape), _broadcastable(c, x.shape)
    branches = c.random.sample([x, c.shaped(other)], 2)
    c.add(op, c.shaped(test, dtype="bool", constant=0.1), *branches)


@recipe("All Any EuclideanNorm Max Mean Min Prod Sum")
def _reduce(c, op):
    x = c.tensor(low=1, domain="unit" if op == "Prod" and c.dtype.startswith("f") else "any")
    some = sorted(c.random.sample(range(x.rank), c.between(1, x.rank)))
    choices = [c.axis(x.rank), [c.axis(x.rank)], some, some, *[[1, 2]] * 2 * (x.rank == 4)]
    c.add(op, x, c.setting([] if c.chance(0.04) else c.choice(choices)), keep_dims=c.chance())


@recipe("ArgMax ArgMin")
def _arg(c, op):
    x = c.tensor(low=1, least=2)
    c.add(op, x, c.setting(c.axis(x.rank)), output_type=c.choice(("int32", "int64")))


@recipe("Cumprod Cumsum")
def _running(c, op):
    x = c.tensor(low=1, least=2)
    c.add(op, x, c.setting(c.axis(x.rank)), exclusive=c.chance(0.3), reverse=c.chance(0.3))


@recipe("LogSoftmax Softmax")
def _softmax(c, op):
    c.add(op, _far_out(c.tensor(low=1, least=2)))


@recipe("L2Loss Where")
def _whole(c, op):
    c.add(op, c.tensor(1, 4, least=2))


@recipe("Unique")
def _unique(c, op):
    c.add(op, c.tensor(1, 1, least=5), out_idx=c.choice(("int32", "int64")))


@recipe("TopKV2")
def _top(c, op):
    x = c.tensor(low=1, least=2)
    c.add(op, x, c.setting(c.between(1, x.shape[-1])))


@recipe("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _entropy(c, op):
    x = _far_out(c.tensor(2, 2, least=2))
    dense = op == "SoftmaxCrossEntropyWithLogits"
    labels = c.shaped(x.shape, "small") if dense else c.indices(x.shape[:1], x.shape[1])
    c.add(op, x, labels)


@recipe("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _product(c, op):
    x = c.tensor(2, 2 if op == "MatMul" else 5)
    flips, batch = (c.chance(0.25), c.chance(0.35)), x.shape[:-2]
    inner = [x.shape[-2 if flips[0] else -1], c.between(1, 4)][:: -1 if flips[1] else 1]
    y = c.shaped((batch if op == "BatchMatMul" else _broadcastable(c, batch)) + inner, constant=0.5)
    names = ("transpose_a", "transpose_b") if op == "MatMul" else ("adj_x", "adj_y")
    attrs = dict(zip(names, flips, strict=True))
    c.add(op, x, y, **attrs | ({"Tout": c.dtype} if op == "BatchMatMulV3" else {}))


@recipe("Einsum")
def _einsum(c, op):
    equation = c.choice(
        [
            "ab,bc->ac", "abc,cd->abd", "abc,cde->abde", "abcd,aecd->acbe", "acbe,aecd->abcd",
            "abc,acd->abd", "abcd,cde->abe", "a,b->ab", "ab,ab->a", "ab->ba", "abc->ac",
            "ab,cb->ac",
        ]
    )  # fmt: skip
    first, *rest = equation.partition("->")[0].split(",")
    x = c.tensor(len(first), len(first))
    sizes = dict(zip("abcde", c.sizes(5), strict=True)) | dict(zip(first, x.shape, strict=True))
    c.add(op, [x, *(c.shaped([sizes[k] for k in term]) for term in rest)], equation=equation)


@recipe("BiasAdd")
def _bias(c, op):
    x = c.tensor(2, 5)
    if c.chance(0.15):
        c.add(op, x, c.weights(x.shape[1:2]), data_format="NCHW")
    else:
        c.add(op, x, c.weights(x.shape[-1:]))


@recipe("BiasAddGrad")
def _bias_gradient(c, op):
    c.add(op, c.tensor(2, 4))


def _image(c, rank=4):
    sizes = [
        c.between(1, 2),
        *(c.between(4, 7) for _ in range(rank - 2)),
        c.choice((1, 2, 3, 4, 4)),
    ]
    fits = [t for t in c.results if t.rank == rank and min(t.shape[1:-1]) >= 3]
    return c.shaped(c.choice(fits).shape if fits else sizes, constant=0)


def _window(c, count, choices):
    first = c.choice(choices)
    return [first] * count if c.chance(0.7) else [c.choice(choices) for _ in range(count)]


def _padding(c, explicit):
    if explicit and c.chance(0.2):
        pads = [c.between(0, 1) for _ in range(4)]
        return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *pads, 0, 0]}
    return {"padding": c.choice(("SAME", "VALID"))}


@recipe("Conv2D Conv3D DepthwiseConv2dNative")
def _convolution(c, op):
    x = _image(c, 5 if op == "Conv3D" else 4)
    count, channels = x.rank - 2, x.shape[-1]
    if c.open_axes > 1 and x.name in c.inputs and op != "Conv3D" and channels > 2:
        c.inputs[x.name] = f"{x.dtype}[?, ?, ?, {channels}]"
    attrs = _padding(c, op != "Conv3D") | {"strides": [1, *_window(c, count, (1, 1, 2)), 1]}
    if op != "Conv3D" and c.chance(0.2):
        attrs |= {"strides": [1] * 4, "dilations": [1, 2, c.between(1, 2), 1]}
    groups = 2 if op == "Conv2D" and channels % 2 == 0 and c.chance(0.3) else 1
    groups = groups if c.open_axes < 2 else 1  # groups show only where the channels are known
    filters = [*_window(c, count, (1, 2, 3, 3)), channels // groups, groups * c.between(1, 3)]
    c.add(op, x, c.weights(filters), **attrs)


@recipe("Conv2DBackpropInput")
def _transposed(c, op):
    x, strides, window = _image(c), _window(c, 2, (1, 2, 2)), _window(c, 2, (2, 3, 3, 4))
    padding, channels = c.choice(("SAME", "VALID")), c.between(1, 3)
    sizes = [
        (size - 1) * step + (k if padding == "VALID" else 1) + c.choice((0, step - 1, step - 1))
        for size, step, k in zip(x.shape[1:3], strides, window, strict=True)
    ]
    shape, filters = [x.shape[0], *sizes, channels], [*window, channels, x.shape[3]]
    c.add(op, c.setting(shape), c.weights(filters), x, strides=[1, *strides, 1], padding=padding)


@recipe("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax")
def _pool(c, op):
    x = _image(c, 5 if op in ("AvgPool3D", "MaxPool3D") else 4)
    ksize, strides = ([1, *_window(c, x.rank - 2, some), 1] for some in ((2, 2, 3), (1, 2, 2)))
    attrs = _padding(c, op == "MaxPool")
    if op == "MaxPoolWithArgmax":
        attrs["include_batch_in_index"] = c.chance()
    if op == "MaxPoolV2":
        c.add(op, x, c.setting(ksize), c.setting(strides), **attrs)
    else:
        c.add(op, x, ksize=ksize, strides=strides, **attrs)


@recipe("Dilation2D")
def _dilation(c, op):
    x = _image(c)
    attrs = {"strides": [1, *_window(c, 2, (1, 2)), 1], "rates": [1] * 4}
    c.add(op, x, c.weights([2, 2, x.shape[3]]), **attrs, **_padding(c, False))


@recipe("ExtractImagePatches")
def _patches(c, op):
    attrs = {"ksizes": [1, 2, 2, 1], "strides": [1, *_window(c, 2, (1, 2)), 1], "rates": [1] * 4}
    c.add(op, _image(c), **attrs, **_padding(c, False))


@recipe("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(c, op):
    x, training = _image(c), c.chance(0.25)
    parts = [c.shaped(x.shape[-1:], "positive", "float32", 0.93) for _ in range(4)]
    if training:
        parts[2:] = [c.constant(np.zeros(0, "float32"))] * 2
    c.add(op, x, *parts, is_training=training, epsilon=c.choice((1e-3, 0.1)), ports=1)


@recipe("LRN")
def _local_response(c, op):
    attrs = {"bias": c.choice((1.0, 2.0)), "alpha": 0.1, "beta": c.choice((0.5, 0.75))}
    c.add(op, _image(c), depth_radius=c.between(1, 2), **attrs)


@recipe("ResizeBicubic ResizeBilinear ResizeNearestNeighbor")
def _resize(c, op):
    x, mode = _image(c), c.between(0, 2)
    size = [2 * n for n in x.shape[1:3]] if c.chance(0.3) else [c.between(2, 9), c.between(2, 9)]
    c.add(op, x, c.setting(size), align_corners=mode == 1, half_pixel_centers=mode == 2)


@recipe("CropAndResize")
def _crop(c, op):
    x, boxes = _image(c), c.constant(np.array([[0.1, 0.2, 0.83, 0.9], [0, 0, 1, 1]], "f"))
    rows = c.indices([2], x.shape[0], "int32")
    size = [2 * n - 1 for n in x.shape[1:3]]  # so that points fall halfway between pixels
    c.add(op, x, boxes, rows, c.setting(size), method=c.choice(("bilinear", "nearest")))


@recipe("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4")
def _suppression(c, op):
    corners = [c.numbers.uniform(0, 1, (6, 2)) for _ in range(FEEDS)]
    boxes = c.feed([np.hstack([low, low + 1]).astype(c.dtype) for low in corners])
    scores = c.feed([c.numbers.uniform(0, 1, 6).astype(c.dtype) for _ in range(FEEDS)])
    thresholds = [c.setting(v, "float32") for v in (0.4, 0.1)[: 2 - (op == "NonMaxSuppressionV2")]]
    attrs = {"pad_to_max_output_size": c.chance()} if op == "NonMaxSuppressionV4" else {}
    c.add(op, boxes, scores, c.setting(4), *thresholds, **attrs)


@recipe("DepthToSpace SpaceToDepth")
def _depth(c, op):
    shape = [c.between(1, 2), c.choice((2, 4)), c.choice((2, 4)), c.choice((4, 8))]
    c.add(op, c.shaped(shape, constant=0), block_size=2)


@recipe("BatchToSpaceND SpaceToBatchND")
def _batch(c, op):
    count = c.choice((1, 2, 2))
    x = c.shaped([4, *[4] * count, c.between(1, 3)], constant=0)
    margins = [c.choice(([0, 0], [0, 0], [1, 1], [0, 2])) for _ in range(count)]
    c.add(op, x, c.setting([2] * count), c.setting(margins))


@recipe("Reshape")
def _reshape(c, op):
    x = c.tensor()
    cut, end = sorted(c.between(0, x.rank) for _ in range(2))
    merged = [*x.shape[:cut], math.prod(x.shape[cut:end]), *x.shape[end:]]
    flat = [*x.shape[:1], math.prod(x.shape[1:])]
    shape = c.choice((merged, flat, flat, [*x.shape[:1], *x.shape[:0:-1]] or [1], [*flat, 1, 1]))
    if c.chance():
        shape[c.choice((0, -1))] = -1
    c.add(op, x, c.setting(shape))


@recipe("ExpandDims")
def _expand(c, op):
    c.add(op, x := c.tensor(high=5), c.setting(c.axis(x.rank + 1)))


@recipe("Squeeze")
def _squeeze(c, op):
    x = next((t for t in c.results if 1 in t.shape and t.dtype == c.dtype), None)
    if x is None:
        shape = c.sizes(c.between(0, 3))
        shape.insert(c.between(0, len(shape)), 1)
        x = c.shaped(c.choice((shape, shape, [2, 1, 1, 3])), constant=0)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    c.add(op, x, squeeze_dims=c.choice(([], ones, ones, ones[:1], [ones[-1] - x.rank])))


@recipe("Transpose")
def _transpose(c, op):
    x = c.tensor(low=2)
    c.add(op, x, c.setting(c.random.sample(range(x.rank), x.rank)))


@recipe("Tile")
def _tile(c, op):
    x = c.tensor(1, 5)
    c.add(op, x, c.setting([c.between(1, 2) for _ in x.shape]))


@recipe("BroadcastTo")
def _broadcast(c, op):
    x = c.tensor(high=5)
    shape = [2] * c.between(not x.rank, 1) + [3 if size == 1 else size for size in x.shape]
    c.add(op, x, c.setting(shape))


@recipe("Fill")
def _fill(c, op):
    shape = c.sizes(c.between(1, 4))
    if c.chance():
        c.add(op, c.feed([np.array(shape, "int32")] * FEEDS, 0), c.shaped([], constant=0.7))
    else:
        c.add(op, c.setting(shape), c.shaped([], constant=0))


@recipe("Range")
def _range(c, op):
    start, limit, step = c.choice(((0, 5, 1), (1, 8, 2), (6, 1, -2)))
    end = c.feed([np.array(limit, c.dtype)] * FEEDS)
    c.add(op, c.setting(start, c.dtype), end, c.setting(step, c.dtype))


@recipe("LinSpace")
def _spaced(c, op):
    c.add(op, c.tensor(0, 0), c.shaped([]), c.setting(c.between(2, 5)))


@recipe("MirrorPad Pad PadV2")
def _pad(c, op):
    x = c.tensor(low=1, least=2)
    margins = [[c.between(0, 1), c.between(0, 1)] for _ in x.shape]
    if x.rank == 4 and c.chance():
        margins[0] = margins[3] = [0, 0]
    rest = [c.shaped([], constant=0.8)] if op == "PadV2" else []
    attrs = {"mode": c.choice(("REFLECT", "SYMMETRIC"))} if op == "MirrorPad" else {}
    c.add(op, x, c.setting(margins), *rest, **attrs)


@recipe("Slice")
def _slice(c, op):
    x = c.tensor(low=1)
    begin = [c.choice((0, c.between(0, size - 1))) for size in x.shape]
    left = [size - start for size, start in zip(x.shape, begin, strict=True)]
    open_ended = c.chance()
    sizes = [-1 if open_ended and c.chance() else c.between(1, most) for most in left]
    c.add(op, x, c.setting(begin), c.setting(sizes))


@recipe("StridedSlice")
def _strided(c, op):
    x = c.tensor(1, 5, least=2)
    count, steps = c.choice((x.rank, c.between(1, x.rank))), c.choice(((1,), (1,), (1, 2), (1, -1)))
    strides = [c.choice(steps) for _ in range(count)]
    ends = [c.choice(((0, 2), (1, 2), (0, 9), (0, -1), (-2, 9))) for _ in range(count)]
    begin, end = zip(
        *(e if s > 0 else (-1, 0) for e, s in zip(ends, strides, strict=True)), strict=True
    )
    masks = {name: c.between(0, 2**count - 1) * c.chance() for name in ("begin_mask", "end_mask")}
    special = c.choice(
        ("", "", "shrink_axis_mask", "shrink_axis_mask", "new_axis_mask", "ellipsis_mask")
    )
    if special:
        strides[axis := c.between(0, count - 1)] = 1
        masks = {name: mask & ~(1 << axis) for name, mask in masks.items()} | {special: 1 << axis}
        end = [*end[:axis], begin[axis] + 1, *end[axis + 1 :]]
    c.add(op, x, c.setting(begin), c.setting(end), c.setting(strides), **masks)


@recipe("Split SplitV Unpack")
def _split(c, op):
    x = c.tensor(1, 5, least=2)
    size = x.shape[axis := c.axis(x.rank)]
    if op == "Unpack":
        c.add(op, x, num=size, axis=axis)
    elif op == "Split":
        c.add(op, c.setting(axis), x, num_split=size if size % 2 else 2)
    else:
        c.add(op, x, c.setting([1, c.choice((-1, size - 1))]), c.setting(axis), num_split=2)


@recipe("ReverseV2")
def _reverse(c, op):
    x = c.tensor(low=1, least=2)
    axes = c.choice(([c.axis(x.rank)], c.random.sample(range(x.rank), c.between(1, x.rank))))
    c.add(op, x, c.setting(axes))


@recipe("ReverseSequence")
def _reverse_sequence(c, op):
    x, (batch, time) = c.tensor(2, 4, least=2), c.choice(((0, 1), (1, 0)))
    c.add(op, x, c.indices([x.shape[batch]], x.shape[time] + 1), seq_dim=time, batch_dim=batch)


@recipe("Roll")
def _roll(c, op):
    x = c.tensor(1, 4, least=2)
    c.add(op, x, c.setting([c.choice((1, 2, -1, 7))]), c.setting([c.axis(x.rank)]))


@recipe("Gather GatherV2")
def _gather(c, op):
    is_table = c.chance(0.3)
    x = c.shaped(c.sizes(c.between(1, 3)), constant=1) if is_table else c.tensor(1, 4)
    axis = c.choice((0, c.axis(x.rank))) if op == "GatherV2" else 0
    batch = int(axis > 0 and c.chance(0.4))
    at = c.indices(x.shape[:batch] + c.sizes(c.between(batch, 2)), x.shape[axis])
    c.add(op, x, at) if op == "Gather" else c.add(op, x, at, c.setting(axis), batch_dims=batch)


@recipe("GatherNd")
def _gather_nd(c, op):
    x = c.tensor(1, 4)
    depth = c.between(1, x.rank)
    c.add(op, x, c.indices([*c.sizes(c.between(0, 2)), depth], x.shape[:depth]))


@recipe("ScatterNd TensorScatterAdd TensorScatterUpdate")
def _scatter(c, op):
    x = c.tensor(1, 3, least=2)
    rows = [[1], [0]] if op == "TensorScatterUpdate" else [[1], [0], [1]]
    at, updates = c.setting(rows), c.shaped([len(rows), *x.shape[1:]], constant=0)
    c.add(op, at, updates, c.setting(x.shape)) if op == "ScatterNd" else c.add(op, x, at, updates)


@recipe("OneHot")
def _one_hot(c, op):
    at = c.indices(c.sizes(c.between(0, 3)), 4)
    on, off = c.choice(((1, 0), (1, 0), (5, 2)))
    values = c.setting(on, c.dtype), c.setting(off, c.dtype)
    c.add(op, at, c.setting(4), *values, axis=c.choice((-1, -1, c.between(0, at.rank))))


@recipe("SegmentMax SegmentMean SegmentSum UnsortedSegmentMax UnsortedSegmentSum")
def _segments(c, op):
    x = c.tensor(1, 3, least=3)
    ids = [0, *[1] * (x.shape[0] - 1)]
    if op in ("UnsortedSegmentMax", "UnsortedSegmentSum"):
        c.add(op, x, c.setting(ids[::-1]), c.setting(2))
    else:
        c.add(op, x, c.setting(ids))


@recipe("Bincount DenseBincount")
def _count(c, op):
    weights = c.shaped([5]) if c.chance() else c.constant(np.zeros(0, c.dtype))
    attrs = (
        {"binary_output": c.chance(0.3)} if op == "DenseBincount" and not weights.shape[0] else {}
    )
    c.add(op, c.indices([5], 5, "int32"), c.setting(4), weights, **attrs)


@recipe("MatrixBandPart")
def _band(c, op):
    c.add(op, c.tensor(2, 4, least=2), *(c.setting(c.between(-1, 1), "int64") for _ in range(2)))


@recipe("SparseToDense")
def _dense(c, op):
    at, values = c.setting([[0, 1], [2, 0]]), c.shaped([2], constant=0)
    c.add(op, at, c.setting([3, 2]), values, c.shaped([], constant=0.8))


@recipe("InvertPermutation")
def _inverse(c, op):
    c.add(op, c.feed([c.numbers.permutation(5).astype(c.dtype) for _ in range(FEEDS)]))


@recipe("LowerBound UpperBound")
def _search(c, op):
    x = c.tensor(2, 2)
    c.add(op, c.setting([[0, 1, 3]] * x.shape[0], c.dtype), x)


@recipe("Bucketize")
def _buckets(c, op):
    c.add(op, c.tensor(low=1), boundaries=[-1.0, 0.5, 3.0])


@recipe("MatrixDiag MatrixDiagPart")
def _diagonal(c, op):
    c.add(op, c.tensor(2, 3))


@recipe("Cholesky MatrixDeterminant MatrixInverse")
def _square(c, op):
    noise = [c.numbers.uniform(0, 0.3, (3, 3)) for _ in range(FEEDS)]
    c.add(op, c.feed([(np.eye(3) * 2 + n + n.T).astype(c.dtype) for n in noise]))


@recipe("FakeQuantWithMinMaxArgs")
def _quantize(c, op):
    c.add(
        op, c.tensor(), min=-3.1, max=4.3, num_bits=c.choice((8, 8, 4)), narrow_range=c.chance(0.3)
    )


@recipe("StringToHashBucketFast")
def _hash(c, op):
    c.add(op, c.tensor(1, 2), num_buckets=50)


@recipe("StringJoin")
def _join(c, op):
    c.add(op, [x := c.tensor(1, 2), c.shaped(x.shape)], separator="-")
