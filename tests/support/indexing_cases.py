"""The operators of detectors and keypoint models, by the interpreter that has them."""

from functools import partial

import numpy as np

from tests.support.builder import INT32, Case, random_values
from tests.support.elementwise_cases import unary
from tests.support.layers import case, move


def indices(m, shape, limits, type="int32"):
    """Computed at run time, and always inside their axes."""
    x, limits = m.input(shape, "float32"), np.array(limits, np.float32, ndmin=1)
    spread = m.op("MUL", [m.op("ABS", [x], m.like(x)), m.constant(limits / 3)], m.like(x))
    inside = m.op("MINIMUM", [spread, m.constant(limits - 1)], m.like(x))
    return m.op("CAST", [inside], m.tensor(shape, type))


def gather(m, rng, x, shape, axis, batch_dims=0, type="int32"):
    y = m.like(x, (*x.shape[:axis], *shape[batch_dims:], *x.shape[axis + 1 :]))
    return m.op("GATHER", [x, indices(m, shape, x.shape[axis], type)], y, axis=axis, batch_dims=batch_dims)


def gather_nd(m, rng, x, shape):
    y = m.like(x, (*shape[:-1], *x.shape[shape[-1] :]))
    return m.op("GATHER_ND", [x, indices(m, shape, x.shape[: shape[-1]])], y)


def embedding(m, rng, is_hybrid=False):
    table = m.constant(random_values(rng, (9, 6), "int8"), 0.03)
    y = m.tensor((4, 6), "float32") if is_hybrid else m.like(table, (4, 6))
    return m.op("EMBEDDING_LOOKUP", [indices(m, (4,), 9), table], y)


def reverse_sequence(m, rng, x, seq_dim, batch_dim):
    lengths = indices(m, (x.shape[batch_dim],), x.shape[seq_dim] + 1)
    return m.op("REVERSE_SEQUENCE", [x, lengths], m.like(x), seq_dim=seq_dim, batch_dim=batch_dim)


def top_k(m, rng, x, count):
    shape = (*x.shape[:-1], count)
    return m.op("TOPK_V2", [x, m.constant(count)], [m.like(x, shape), m.tensor(shape, "int32")])


def floored(m, rng, x, divisors):
    column = m.constant(np.array(divisors, x.type)[:, None])
    return [m.op(kind, [x, column], m.like(x, (len(divisors), *x.shape))) for kind in ("FLOOR_DIV", "FLOOR_MOD")]


def power(m, rng, x, exponents):
    if x.type == "int32":  # the interpreters leave an overflow undefined
        x = m.op("FLOOR_MOD", [x, m.constant(-50)], m.like(x))
    return m.op("POW", [x, m.constant(np.array(exponents, x.type)[:, None])], m.like(x, (len(exponents), *x.shape)))


def whole_powers(m, rng, x):
    return [m.op("POW", [x, m.constant(np.array(n, np.float32))], m.like(x)) for n in (1, 2, 3, 7, 24, 0, -2)]


def shifted_range(m, rng, x, *bounds):
    numbers = m.op("RANGE", [m.constant(np.array(bound, x.type)) for bound in bounds], m.like(x))
    return m.op("ADD", [x, numbers], m.like(x))


def any_and_all(m, rng, x):
    flags = m.op("LESS", [x, m.constant(np.float32([1]))], m.tensor(x.shape, "bool"))
    return [move(m, rng, flags, kind, (x.shape[0],), [1]) for kind in ("REDUCE_ANY", "REDUCE_ALL")]


def counting(m, rng, x):
    """What a mask's length or a signal's padding is worked out with."""
    x = m.op("FLOOR_MOD", [x, m.constant(-50)], m.like(x))
    pieces = [m.like(x, (rows, x.shape[1])) for rows in (0, x.shape[0])]
    pieces = m.op("SPLIT_V", [x, m.constant([0, -1]), m.constant(0)], pieces, num_splits=2)
    x = m.op("CONCATENATION", pieces, m.like(x), axis=0)
    best = move(m, rng, x, "ARG_MAX", x.shape[:1], 1, output_type=INT32)
    return [best, move(m, rng, x, "SUM", x.shape[1:], [0]), *(unary(m, rng, x, kind) for kind in ("NEG", "ABS"))]


def wide_curves(m, rng, x):
    return [unary(m, rng, unary(m, rng, x, "ABS"), kind) for kind in ("SQRT", "LOG", "EXP")]


def update(m, rng, x, shape, start):
    block = m.input(shape, x.type, x.scale, x.zero)
    return m.op("DYNAMIC_UPDATE_SLICE", [x, block, m.constant(start)], m.like(x))


def wide_rsqrt(m, rng, x):
    return unary(m, rng, unary(m, rng, x, "ABS", given=(0.0007, 0)), "RSQRT", ("int16", 0.0003, 0))


def detector(m, rng, type="int8", width=4, background=1, **changes):
    """Its anchors crowd together, and its int8 scores often tie."""
    count, classes = 40, 3
    sizes, scales = ((1, count, width), (1, count, classes + background)), ((0.03, 5), (1 / 256, -128))
    inputs = [m.input(shape, type, *own * (type != "float32")) for shape, own in zip(sizes, scales, strict=True)]
    anchors = m.constant(rng.uniform(0.35, 0.65, (count, 4)).astype(np.float32))
    if type == "int8":
        inputs = [m.op("DEQUANTIZE", [tensor], m.tensor(tensor.shape, "float32")) for tensor in inputs]
    if type == "uint8":
        inputs[0].zero, inputs[1].zero, anchors = 120, 0, m.constant(np.uint8(anchors.data * 200), 1 / 200)
    options = {"num_classes": classes, "max_detections": 6, "max_classes_per_detection": 1, "nms_iou_threshold": 0.3}
    options |= {"nms_score_threshold": 0.0, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0} | changes
    rows = options["max_detections"] * options["max_classes_per_detection"]
    outputs = [m.tensor(shape, "float32") for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]
    return m.op("CUSTOM", [*inputs, anchors], outputs, custom_name="TFLite_Detection_PostProcess", **options)


IN_TFLITE_MICRO = [
    case("gather_computed", gather, (3, 7, 2), (2, 2), 1),
    case("gather_batched", gather, (2, 3, 5, 2), (2, 4), 2, 1, input_type="float32"),
    case("gather_nd_points", gather_nd, (4, 5, 3), (6, 3)),
    case("gather_nd_rows", gather_nd, (4, 5, 3), (2, 3, 1), input_type="float32"),
    Case("embedding", embedding),
    Case("embedding_hybrid", partial(embedding, is_hybrid=True)),
    case("floored_float", floored, (40,), [1, 0.3, -2.5, 1e-20, 1e20], input_type="float32"),
    case("update_block", update, (4, 5, 3), (2, 2, 3), [1, 9, 0]),
    case("rsqrt_int16", wide_rsqrt, (500,), input_type="int16"),
    Case("detector_by_class", partial(detector, use_regular_nms=True, detections_per_class=2, nms_score_threshold=0.9)),
]
ONLY_IN_LITERT = [
    case("gather_int64", gather, (6, 3), (4,), 0, type="int64", input_type="int16"),
    case("reverse_sequence", reverse_sequence, (3, 5, 2), 1, 0, input_type="float32"),
    case("reverse_sequence_time_major", reverse_sequence, (4, 2, 3), 0, 2, input_type="float32"),
    case("floored_int32", floored, (40,), [1, 7, -3, 2**31 - 1], input_type="int32"),
    Case("detector_by_class_crowded", partial(detector, type="float32", use_regular_nms=True, width=6, background=0)),
    case("top_k", top_k, (3, 200), 9),
    case("top_k_all", top_k, (2, 2, 5), 5, input_type="float32"),
    case("power", power, (300,), [0.3, 2, -1.5, 3, 0, 40.5], input_type="float32"),
    case("whole_powers", whole_powers, (2, 50), input_type="float32"),
    case("power_int32", power, (9,), [0, 1, 2, 5], input_type="int32"),
    case("range", shifted_range, (4,), 9, -2, -3, input_type="int32"),
    case("range_float", shifted_range, (9,), 0.1, 0.95, 0.1, input_type="float32"),
    case("any_and_all", any_and_all, (9, 2), input_type="float32"),
    case("counting", counting, (3, 7), input_type="int32"),
    case("curves_int16", wide_curves, (40,), input_type="int16"),
    Case("detector", detector),
    Case("detector_two_classes", partial(detector, max_classes_per_detection=2, max_detections=3, type="float32")),
    Case("detector_uint8", partial(detector, type="uint8", nms_score_threshold=0.97)),
]
