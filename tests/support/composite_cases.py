"""Single-operator models for the operators that keep state or come to several nodes."""

from functools import partial

import numpy as np

from tests.support.builder import Case, random_values


def _activation(rng, type, span):
    """The type, scale and zero point of a tensor that covers about +-span."""
    if type == "float32":
        return (type,)
    steps = 128 if type == "int8" else 32768
    return type, span * rng.uniform(0.8, 1.2) / steps, rng.integers(-40, 40) if type == "int8" else 0


def _weights(m, rng, shape, span, type="int8", channels=None):
    if type == "float32":
        return m.constant(random_values(rng, shape, type) / 4)
    return m.constant(random_values(rng, shape, type), span * rng.uniform(0.8, 1.2, channels) / np.iinfo(type).max)


def _bias(m, rng, source, weights, count):
    if source.type == "float32":
        return m.constant(random_values(rng, count, "float32"))
    wide = source.type == "int16" and weights.type == "int8"
    values = rng.integers(-3000, 3000, count) * (256 if wide else 1)
    return m.constant(values.astype(np.int64 if wide else np.int32), source.scale * weights.scale)


def lstm(m, rng, type="int8", batch=1, steps=5, depth=7, units=6, cell_power=-11, cell_clip=10.0, time_major=False):
    shape = (steps, batch) if time_major else (batch, steps)
    source = m.input((*shape, depth), *_activation(rng, type, 2))
    output = m.tensor((*shape, units), *_activation(rng, type, 1))
    hidden = m.tensor((batch, units), type, output.scale, output.zero, variable=True)
    cell = m.tensor((batch, units), *([type] if type == "float32" else ["int16", 2.0**cell_power]), variable=True)
    weights = [
        _weights(m, rng, (units, size), 1.5, type.replace("int16", "int8")) for size in [depth] * 4 + [units] * 4
    ]
    biases = [_bias(m, rng, source, own, units) for own in weights[:4]]
    inputs = [source, *weights, None, None, None, *biases, None, None, hidden, cell, None, None, None, None]
    intermediates = [*(m.tensor((0,), "float32") for _ in range(4)), m.like(output, (0,))]
    options = {"activation": "TANH", "cell_clip": cell_clip, "time_major": time_major}
    return m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, output, intermediates, **options)


def svdf(m, rng, state="int8", batch=1, depth=9, units=5, rank=1, memory=4):
    source, filters = m.input((batch, depth), *_activation(rng, "int8", 1)), units * rank
    variable = m.tensor((batch, filters * memory), *_activation(rng, state, 2), variable=True)
    features, time = _weights(m, rng, (filters, depth), 1), _weights(m, rng, (filters, memory), 1, state)
    inputs = [source, features, time, _bias(m, rng, variable, time, units), variable]
    return m.op("SVDF", inputs, m.tensor((batch, units), *_activation(rng, "int8", 3)), rank=rank, activation="RELU")


def transpose_convolution(m, rng, kernel, stride, padding, size, type="int8", batch=1, biased=True, activation="NONE"):
    """`size` is the output's."""
    spans = [n if padding == "SAME" else n - k + 1 for n, k in zip(size, kernel, strict=True)]
    image = m.input((batch, *(-(-n // s) for n, s in zip(spans, stride, strict=True)), 5), *_activation(rng, type, 1))
    weights = _weights(m, rng, (3, *kernel, 5), 1, type.replace("int16", "int8"), channels=3)
    output = m.tensor((batch, *size, 3), *_activation(rng, type, 3))
    inputs = [m.constant(output.shape), weights, image, *([_bias(m, rng, image, weights, 3)] if biased else [])]
    options = {"padding": padding, "stride_h": stride[0], "stride_w": stride[1], "activation": activation}
    return m.op("TRANSPOSE_CONV", inputs, output, **options)


def batch_matmul(m, rng, left, right, type="int8", adj_x=False, adj_y=False, constant=False):
    """The shapes are those after any transposition."""

    def stored(shape, is_transposed):
        return (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape

    first = m.input(stored(left, adj_x), *_activation(rng, type, 1))
    shape = stored(right, adj_y)
    second = _weights(m, rng, shape, 1, type) if constant else m.input(shape, *_activation(rng, type, 1))
    output = m.tensor((*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1]), *_activation(rng, type, 2))
    return m.op("BATCH_MATMUL", [first, second], output, adj_x=adj_x, adj_y=adj_y)


def streaming(m, rng, type="int8", initialized=True):
    """Keeps the last three frames, as streaming keyword models do."""

    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor((), "resource"), container="", shared_name="frames")

    frame = m.input((1, 1, 5), *_activation(rng, type, 1))
    if initialized:
        first = m.subgraph()
        start = first.constant(random_values(rng, (1, 3, 5), type), frame.scale, frame.zero)
        first.op("ASSIGN_VARIABLE", [handle(first), start], [])
        m.op("CALL_ONCE", [], [], init_subgraph_index=first.index)
    variable = handle(m)
    past = m.op("READ_VARIABLE", [variable], m.like(frame, (1, 3, 5)))
    window = m.op("CONCATENATION", [past, frame], m.like(frame, (1, 4, 5)), axis=1)
    kept = m.op("SLICE", [window, m.constant([0, 1, 0]), m.constant([1, 3, 5])], m.like(past))
    m.op("ASSIGN_VARIABLE", [variable, kept], [])
    return [window, past]


def _transposed(kernel, stride, padding, size, **options):
    return partial(transpose_convolution, kernel=kernel, stride=stride, padding=padding, size=size, **options)


_BUILDERS = {
    "lstm": lstm,
    "lstm_one_step": partial(lstm, steps=1, units=8, cell_power=-12, cell_clip=0.0),
    "lstm_batch_clipped": partial(lstm, batch=3, steps=2, units=3, cell_power=-15, cell_clip=0.4),
    "lstm_small_cell": partial(lstm, steps=3, cell_power=-17),
    "lstm_time_major": partial(lstm, batch=2, steps=3, time_major=True),
    "lstm_int16": partial(lstm, type="int16", steps=3, cell_power=-13),
    "svdf": svdf,
    "svdf_rank_batch": partial(svdf, batch=2, rank=3),
    "svdf_no_memory": partial(svdf, memory=1),
    "svdf_int16_state": partial(svdf, state="int16", batch=2, rank=2),
    "transpose_conv_2x2": _transposed((2, 2), (2, 2), "SAME", (6, 8)),
    "transpose_conv_3x3_odd": _transposed((3, 3), (2, 2), "SAME", (7, 6), activation="RELU"),
    "transpose_conv_valid_spare": _transposed((3, 5), (2, 3), "VALID", (8, 13), batch=2),
    "transpose_conv_stride_1": _transposed((4, 3), (1, 1), "SAME", (5, 4), biased=False),
    "transpose_conv_gaps": _transposed((1, 2), (3, 4), "VALID", (7, 9)),
    "transpose_conv_int16": _transposed((7, 4), (2, 2), "SAME", (4, 6), type="int16"),
    "batch_matmul": partial(batch_matmul, left=(2, 3, 5), right=(2, 5, 4)),
    "batch_matmul_adjoint": partial(batch_matmul, left=(3, 8), right=(8, 4), adj_x=True, adj_y=True),
    "batch_matmul_broadcast": partial(batch_matmul, left=(2, 1, 1, 5), right=(3, 5, 2)),
    "batch_matmul_constant": partial(batch_matmul, left=(2, 3, 5), right=(5, 4), constant=True),
    "batch_matmul_int16": partial(batch_matmul, left=(2, 3, 9), right=(1, 9, 4), type="int16"),
    "variable": streaming,
    "variable_int16": partial(streaming, type="int16"),
    "variable_uninitialized": partial(streaming, initialized=False),
}

COMPOSITE_CASES = {name: Case(name, build) for name, build in _BUILDERS.items()}
