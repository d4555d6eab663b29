"""cuDNN's networks in NumPy, a row and a step at a time, sharing no code with graphdsl."""

import numpy as np

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


def canonical_shapes(mode, layers, directions, width, units, projection=0, skip=False):
    """The shapes of the list of matrices, and of the list of biases."""
    gates, out = GATES[mode], projection or units
    matrices = []
    for layer in range(layers):
        columns = directions * out if layer else 0 if skip else width
        for _ in range(directions):
            matrices += [(units, columns)] * gates + [(units, out)] * gates
            matrices += [(projection, units)] if projection else []
    return matrices, [(units,)] * (2 * gates * layers * directions)


def params_size(*sizes, **options):
    matrices, biases = canonical_shapes(*sizes, **options)
    return sum(int(np.prod(shape)) for shape in matrices + biases)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell(mode, a, q, h, c):
    if mode == "rnn_relu":
        return np.maximum(a[0] + q[0], 0), c
    if mode == "rnn_tanh":
        return np.tanh(a[0] + q[0]), c
    if mode == "gru":
        r, z = sigmoid(a[0] + q[0]), sigmoid(a[1] + q[1])
        return (1 - z) * np.tanh(a[2] + r * q[2]) + z * h, c
    c = sigmoid(a[1] + q[1]) * c + sigmoid(a[0] + q[0]) * np.tanh(a[2] + q[2])
    return sigmoid(a[3] + q[3]) * np.tanh(c), c


def run(inputs, attrs):
    """`output`, `output_h` and, for an LSTM, `output_c`, from the op's inputs and attributes."""
    mode = attrs.get("rnn_mode", "lstm")
    directions = 2 if attrs.get("direction") == "bidirectional" else 1
    x, params = (np.asarray(inputs[name], np.float64) for name in ("input", "params"))
    h0 = np.asarray(inputs["input_h"], np.float64)
    c0 = np.asarray(inputs["input_c"], np.float64) if mode == "lstm" else h0
    state_shapes = h0.shape, c0.shape
    if not attrs.get("time_major", True):
        x = x.swapaxes(0, 1)
        h0, c0 = (s.reshape(s.shape[1], s.shape[0], -1) for s in (h0, c0))
    steps, batch, width = x.shape
    layers, out, units, gates = len(h0) // directions, h0.shape[2], c0.shape[2], GATES[mode]
    projection = out if out != units else 0
    input_mode = attrs.get("input_mode")
    skip = input_mode == "skip_input" or (input_mode == "auto_select" and width == out)
    shapes = canonical_shapes(mode, layers, directions, width, units, projection, skip)
    pieces, start = [], 0
    for shape in shapes[0] + shapes[1]:
        pieces.append(params[start : start + int(np.prod(shape))].reshape(shape))
        start += pieces[-1].size
    assert start == params.size
    matrices, biases = iter(pieces), iter(pieces[len(shapes[0]) :])

    last_h, last_c = h0.copy(), c0.copy()
    for layer in range(layers):
        y = np.zeros((steps, batch, directions, out))
        for direction in range(directions):
            index = layer * directions + direction
            w, r = ([next(matrices) for _ in range(gates)] for _ in range(2))
            bw, br = ([next(biases) for _ in range(gates)] for _ in range(2))
            wp = next(matrices) if projection else np.eye(units)
            w = [np.eye(units)] * gates if skip and not layer else w
            for row, length in enumerate(inputs.get("sequence_lengths", [steps] * batch)):
                h, c = h0[index, row], c0[index, row]
                for t in range(length)[:: -1 if direction else 1]:
                    a = [m @ x[t, row] + b for m, b in zip(w, bw, strict=True)]
                    q = [m @ h + b for m, b in zip(r, br, strict=True)]
                    h, c = cell(mode, a, q, h, c)
                    y[t, row, direction] = h = wp @ h
                last_h[index, row], last_c[index, row] = h, c
        x = y.reshape(steps, batch, -1)
    output = x if attrs.get("time_major", True) else x.swapaxes(0, 1)
    results = [output, last_h.reshape(state_shapes[0]), last_c.reshape(state_shapes[1])]
    return results[: 3 if mode == "lstm" else 2]


def slope(function, inputs, name, direction, upstream, step=1e-6):
    """By central differences: how sum(function(inputs) * upstream) changes along a direction."""
    up, down = (function(inputs | {name: inputs[name] + s * direction}) for s in (step, -step))
    changes = zip(up, down, upstream, strict=False)
    return sum(np.sum((high - low) * weight) for high, low, weight in changes) / (2 * step)
