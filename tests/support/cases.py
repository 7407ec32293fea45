"""Seeded single-operator models. The reference is checked on them against tflite-micro, and targets against it."""

import numpy as np

from tests.support.builder import INT32, Case
from tests.support.composite_cases import COMPOSITE_CASES
from tests.support.elementwise_cases import ELEMENTWISE_CASES, unary
from tests.support.layers import case, convolution, dense, depthwise, pool, reduction, softmax, source
from tests.support.movement_cases import MOVEMENT_CASES
from tests.support.signal_cases import SIGNAL_CASES

ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")

# Numbers that break a careless requantization, for each kind of filter.
HARD_NUMBERS = {
    "ties": {"weights": [-1, 0, 1], "multipliers": [0.5, 0.25, 0.125, 1 / 16], "bias": 20},
    "extreme_weights": {"weights": [-128, -128, 127]},
    "huge_bias": {"multipliers": [2.0**-24, 1.3 * 2.0**-25, 2.0**-31, 2.0**-33, 0.0], "bias": 1.9 * 2**30},
    "large_multipliers": {"weights": [-1, 0, 0, 0, 0, 0, 1], "multipliers": [1.0, 1.7, 0.6, 4.3, 0.999], "bias": 20},
    "no_bias": {"bias_type": None},
    "per_tensor": {"per_channel": False},
}


def random_filter(layer, number):
    def build(model, rng):
        def draw(*choices):
            return choices[rng.integers(len(choices))]

        kernel, stride, dilation = (
            tuple(draw(*c) for _ in "hw") for c in ((1, 2, 3, 3, 4, 5), (1, 1, 2, 3), (1, 1, 2))
        )
        sizes = [(k - 1) * d + int(rng.integers(1, 8)) for k, d in zip(kernel, dilation, strict=True)]
        options = {"padding": draw("SAME", "SAME", "VALID"), "activation": draw(*ACTIVATIONS)}
        groups = draw(1, 1, 1, 2, 3)
        if layer is convolution:
            options |= {"channels": groups * int(rng.integers(1, 10)), "groups": groups}
        else:
            options |= {"multiplier": groups}
        x = source(model, rng, (1, *sizes, groups * int(rng.integers(1, 10))))
        return layer(model, rng, x, kernel=kernel, stride=stride, dilation=dilation, **options)

    return Case(f"{layer.__name__}_random{number}", build)


def arg_extreme(model, rng, x, kind, axis):
    y = model.tensor(np.delete(x.shape, axis).tolist(), "int32")
    return model.op(kind, [x, model.constant([axis])], y, output_type=INT32)


def sharp_softmax(model, rng, x):
    x.scale = 0.9
    return softmax(model, rng, x)


FILTER_CASES = [
    case("convolution_pointwise", convolution, (1, 6, 5, 16), 24, activation="RELU6"),
    case("convolution_pointwise_odd", convolution, (1, 3, 3, 7), 5),
    case("convolution_pointwise_strided", convolution, (1, 7, 8, 8), 12, stride=2),
    case("convolution_3x3", convolution, (1, 8, 8, 8), 8, 3, activation="RELU"),
    case("convolution_3x3_rgb", convolution, (1, 12, 11, 3), 8, 3, 2, activation="RELU"),
    case("convolution_3x3_valid", convolution, (1, 7, 6, 4), 6, 3, padding="VALID"),
    case("convolution_10x4_grey", convolution, (1, 21, 10, 1), 16, (10, 4), 2),
    case("convolution_sequence", convolution, (1, 1, 19, 6), 7, (1, 5), (1, 2), (1, 2)),
    case("convolution_larger_than_image", convolution, (1, 2, 1, 5), 3, 5),
    case("convolution_only_padding", convolution, (1, 2, 2, 4), 4, 2, dilation=5),
    case("convolution_whole_image", convolution, (1, 4, 3, 5), 9, (4, 3), padding="VALID"),
    case("convolution_batch", convolution, (2, 4, 5, 3), 4, 3),
    case("convolution_int16", convolution, (1, 6, 5, 5), 7, 3, input_type="int16", activation="RELU"),
    case("convolution_int16_bias32", convolution, (1, 4, 5, 3), 4, 2, 2, input_type="int16", bias_type="int32"),
    case("convolution_int16_no_bias", convolution, (1, 4, 5, 3), 4, input_type="int16", bias_type=None),
    case("depthwise_3x3", depthwise, (1, 8, 7, 16), activation="RELU6"),
    case("depthwise_3x3_strided", depthwise, (1, 8, 9, 8), 3, 2, activation="RELU"),
    case("depthwise_5x5", depthwise, (1, 6, 6, 12), 5),
    case("depthwise_7x7_strided", depthwise, (1, 9, 10, 4), 7, 2),
    case("depthwise_3x3_tiny_image", depthwise, (1, 1, 2, 6)),
    case("depthwise_grey_multiplier", depthwise, (1, 11, 9, 1), (4, 3), 2, multiplier=8),
    case("depthwise_sequence", depthwise, (1, 1, 17, 10), (1, 5), padding="VALID"),
    case("depthwise_whole_image", depthwise, (1, 15, 1, 8), (15, 1), padding="VALID"),
    case("depthwise_batch", depthwise, (3, 4, 4, 5)),
    case("depthwise_int16", depthwise, (1, 6, 5, 3), 3, 2, multiplier=2, input_type="int16"),
    case("dense", dense, (1, 128), 32, "RELU", per_channel=False),
    case("dense_odd", dense, (1, 37), 11),
    case("dense_one_to_one", dense, (1, 1), 1),
    case("dense_deep", dense, (1, 2050), 3, weights=[-128, 127]),
    case("dense_rows", dense, (1, 5, 13), 6, "RELU6", keep_num_dims=True),
    case("dense_flattens", dense, (1, 3, 2, 4), 10, depth=24),
    case("dense_int16", dense, (2, 19), 5, input_type="int16", per_channel=False),
    case("dense_int16_per_channel", dense, (1, 30), 7, "RELU", input_type="int16"),
    case("dense_int16_bias32", dense, (1, 12), 7, input_type="int16", bias_type="int32"),
    case("dense_int16_no_bias", dense, (1, 12), 7, input_type="int16", bias_type=None, per_channel=False),
    *(case(f"convolution_{name}", convolution, (1, 5, 4, 4), 10, 3, **n) for name, n in HARD_NUMBERS.items()),
    *(case(f"depthwise_{name}", depthwise, (1, 5, 4, 12), **n) for name, n in HARD_NUMBERS.items()),
    *(case(f"dense_{name}", dense, (1, 12), 21, **n) for name, n in HARD_NUMBERS.items()),
    *(random_filter(layer, number) for layer in (convolution, depthwise) for number in range(8)),
]

REDUCTION_CASES = [
    case("max_pool", pool, (1, 8, 6, 8), "MAX_POOL_2D"),
    case("max_pool_same", pool, (1, 7, 6, 5), "MAX_POOL_2D", (3, 2), (2, 1), "SAME", "RELU6"),
    case("max_pool_sequence", pool, (1, 1, 13, 4), "MAX_POOL_2D", (1, 3), (1, 2)),
    case("max_pool_global", pool, (1, 3, 5, 6), "MAX_POOL_2D", (3, 5)),
    case("max_pool_int16", pool, (2, 5, 4, 3), "MAX_POOL_2D", padding="SAME", input_type="int16"),
    case("average_pool", pool, (1, 7, 6, 8), "AVERAGE_POOL_2D"),
    case("average_pool_same", pool, (1, 7, 6, 5), "AVERAGE_POOL_2D", (3, 4), (2, 1), "SAME", "RELU"),
    case("average_pool_global", pool, (1, 4, 5, 12), "AVERAGE_POOL_2D", (4, 5)),
    case("average_pool_overhanging", pool, (2, 2, 3, 3), "AVERAGE_POOL_2D", 4, 4, "SAME", "RELU6"),
    case("average_pool_int16", pool, (1, 5, 4, 3), "AVERAGE_POOL_2D", 3, 1, "SAME", input_type="int16"),
    case("max_pool_float", pool, (2, 7, 6, 3), "MAX_POOL_2D", (3, 2), (2, 1), "SAME", input_type="float32"),
    case("average_pool_float", pool, (2, 7, 6, 3), "AVERAGE_POOL_2D", (3, 4), 2, "SAME", "RELU6", input_type="float32"),
    case("average_pool_float_sequence", pool, (1, 1, 13, 4), "AVERAGE_POOL_2D", (1, 3), 3, input_type="float32"),
    *(
        case(f"{kind.lower()}_float", reduction, (2, 3, 5, 4), kind, [1, 2], input_type="float32")
        for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    ),
    case("arg_min_float", arg_extreme, (3, 9), "ARG_MIN", 1, input_type="float32"),
    case("mean", reduction, (1, 7, 7, 12), "MEAN", [1, 2], gain=1.7),
    case("mean_same_scale", reduction, (1, 2, 2, 33), "MEAN", [2, 1], keep_dims=True),
    case("mean_last_axis", reduction, (1, 6, 11), "MEAN", [-1], keep_dims=True, gain=0.8),
    case("mean_scattered_axes", reduction, (3, 4, 5, 2), "MEAN", [0, 2], gain=1.2),
    case("mean_int16", reduction, (1, 5, 3, 4), "MEAN", [1, 2], gain=2.9, input_type="int16"),
    case("sum", reduction, (2, 9, 5), "SUM", [1], gain=0.11),
    case("sum_int16", reduction, (1, 3, 7), "SUM", [1, 2], gain=0.3, input_type="int16"),
    case("reduce_max", reduction, (1, 5, 4, 7), "REDUCE_MAX", [1, 2]),
    case("reduce_max_scattered_axes", reduction, (2, 3, 4, 5), "REDUCE_MAX", [1, 3], keep_dims=True),
    case("reduce_min", reduction, (3, 5, 4), "REDUCE_MIN", [1]),
    case("arg_max", arg_extreme, (1, 40), "ARG_MAX", 1),
    case("arg_max_middle_axis", arg_extreme, (2, 5, 3), "ARG_MAX", -2),
    case("arg_min", arg_extreme, (3, 9), "ARG_MIN", 1),
    case("l2_normalization", unary, (3, 64), "L2_NORMALIZATION", ("int8", 1 / 128, 0)),
    case("l2_normalization_short", unary, (40, 2), "L2_NORMALIZATION", ("int8", 1 / 128, 0), (0.1, 1)),
    case("softmax", softmax, (1, 12)),
    case("softmax_rows", softmax, (1, 3, 4, 5), beta=2.5),
    case("softmax_wide", softmax, (1, 500), beta=0.3),
    case("softmax_one_class", softmax, (3, 1)),
    case("softmax_sharp", sharp_softmax, (9, 30)),
    case("softmax_to_int16", softmax, (4, 7), "int16"),
    case("softmax_int16", softmax, (9, 11), "int16", input_type="int16"),
    case("softmax_float", softmax, (3, 21), "float32", 0.7, input_type="float32"),
    case("log_softmax", unary, (20, 10), "LOG_SOFTMAX", ("int8", 1 / 16, 127), (0.05, 3)),
    case("log_softmax_sharp", unary, (9, 40), "LOG_SOFTMAX", ("int8", 1 / 16, 127), (0.31, 3)),
    case("log_softmax_float", unary, (6, 19), "LOG_SOFTMAX", input_type="float32"),
]

CASES = {case.name: case for case in (*FILTER_CASES, *REDUCTION_CASES, *ELEMENTWISE_CASES, *MOVEMENT_CASES)}
CASES |= {case.name: case for case in SIGNAL_CASES}
CASES |= COMPOSITE_CASES
