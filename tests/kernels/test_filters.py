from itertools import cycle

import numpy as np
import pytest

import tinyq
from tests.support.kernels import prove
from tests.support.payloads import DISTINCT_TARGETS, every_build
from tinyq import kernels
from tinyq.standalone.catalog import generate

ENDINGS = ("", "_mask", "_bitmask")
LIMITS = {"input_zero": -5, "output_zero": -20, "lower": -20, "upper": 100}


def int8s(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def stored(*shape, filters):
    random = np.random.default_rng(0)
    scales = (random.uniform(0.5, 2, filters) / 2000).astype(np.float32)
    return {"weights": int8s(*shape), "bias": random.integers(-9999, 9999, filters), "scales": scales}


def plain_statement(sums, bias, scales):
    v = ((sums + bias).astype(np.float32) * scales).astype(np.float64)
    t = np.sign(v) * np.floor(np.abs(v) + 0.5) + LIMITS["output_zero"]
    y = np.clip(t, LIMITS["lower"], LIMITS["upper"])
    assert 0 < (t == y).mean() < 1
    return y.astype(np.int8), t == y


@pytest.mark.parametrize("kind", ["conv", "depthwise", "dense"])
def test_the_reference_is_the_formula(kind):
    x, options = int8s(2, 5, 7, 3), {"stride": (1, 2)}
    centred = x.astype(np.int64) - LIMITS["input_zero"]
    padded = np.pad(centred, ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, :, ::2]
    if kind == "conv":
        layer = stored(6, 3, 3, 3, filters=6)
        sums = np.einsum("nyxcij,fijc->nyxf", patches, layer["weights"])
    elif kind == "depthwise":
        layer = stored(1, 3, 3, 6, filters=6)
        sums = np.einsum("nyxcij,ijc->nyxc", patches.repeat(2, axis=3), layer["weights"][0])
    else:
        layer, options = stored(6, 3, filters=6), {}
        sums = centred @ layer["weights"].T
    y, kept = plain_statement(sums, layer["bias"], layer["scales"])
    plain, masked, packed = (getattr(kernels, f"{kind}_fpreq{end}")(x, **layer, **LIMITS, **options) for end in ENDINGS)
    expected = [y, y, kept.astype(np.int8), y, np.packbits(kept, bitorder="little")]
    for result, wanted in zip([plain, *masked, *packed], expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
    alone = getattr(kernels, f"{kind}_fpreq")(x[1], **layer, **LIMITS, **options)
    np.testing.assert_array_equal(alone, y[1], strict=True)


@every_build
def test_weights_as_arguments(target, toolchain):
    build = (target, toolchain, ["-Ofast"])
    prove("conv_fpreq_bitmask", *build, shape=(5, 4, 3), filters=5, window=(3, 2), stride=(2, 1), **LIMITS)
    prove("depthwise_fpreq_mask", *build, shape=(6, 5, 3), filters=6, dilation=2, padding="valid", **LIMITS)
    prove("dense_fpreq", *build, shape=(3, 7), filters=5, **LIMITS)


@pytest.mark.parametrize("target", DISTINCT_TARGETS)
@pytest.mark.parametrize(
    ("name", "shape", "weights", "filters"),
    [
        ("conv_fpreq_mask", (23, 17, 3), (13, 3, 3, 3), 13),  # several bands, and a shorter last one
        ("depthwise_fpreq_bitmask", (9, 40, 16), (1, 3, 3, 16), 16),
        ("dense_fpreq_bitmask", (37,), (11, 37), 11),
    ],
)
def test_built_in_weights(target, name, shape, weights, filters, tmp_path):
    np.savez(tmp_path / "layer.npz", **stored(*weights, filters=filters))
    prove(name, target, shape=shape, weights=tmp_path / "layer.npz", **LIMITS)


def test_built_in_weights_reach_the_tuned_kernels(tmp_path):
    np.savez(tmp_path / "layer.npz", **stored(16, 3, 3, 8, filters=16))
    tuned = prove("conv_fpreq", weights=tmp_path / "layer.npz").instructions_per_element
    assert tuned < prove("conv_fpreq", filters=16).instructions_per_element / 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scales": [1, 0, 1, 1]}, "finite and not zero"),
        ({"scales": np.inf}, "finite and not zero"),
        ({"bias": [1, 2]}, "one for each of 4"),
        ({"weights": int8s(4, 3, 3, 2)}, "do not suit 3 channels"),
        ({"weights": int8s(4, 3)}, "must be .filters, rows"),
        ({"x": int8s(5, 3)}, "must be .height"),
        ({"padding": "valid", "dilation": 3}, "spans 7"),
        ({"stride": 0}, "stride must be"),
        ({"lower": 5, "upper": 4}, "upper must be"),
    ],
)
def test_bad_arguments(change, words):
    with pytest.raises(tinyq.Error, match=words):
        kernels.conv_fpreq(**{"x": int8s(5, 5, 3), **stored(4, 3, 3, 3, filters=4), **change})


@pytest.mark.parametrize("content", [None, b"", b"PK\3\4 cut short", "npy", "no bias"])
def test_a_bad_file_of_weights(content, tmp_path):
    path = tmp_path / "layer.npz"
    if content is not None:
        with path.open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                np.save(file, int8s(3)) if content == "npy" else np.savez(file, weights=int8s(3))
    with pytest.raises(tinyq.Error, match="weights, bias, scales"):
        generate("dense_fpreq", "cortex-m4", weights=path)


def test_masks_select_and_leave_positive_zero():
    gradient = np.array([[-1, np.nan, -0.0], [np.inf, -2, 3]], np.float32)
    expected = np.array([[0, 0, -0.0], [0, -2, 3]], np.float32).tobytes()
    assert kernels.apply_mask(gradient, [[0, 0, 1], [0, 1, -1]]).tobytes() == expected
    assert kernels.apply_bitmask(gradient, np.array([0b11110100], np.uint8).view(np.int8)).tobytes() == expected
    for function in (kernels.apply_mask, kernels.apply_bitmask):
        with pytest.raises(tinyq.Error, match="mask has"):
            function(gradient, [1, 1])


@pytest.mark.parametrize(
    ("target", "dtype"), list(zip(DISTINCT_TARGETS, cycle(["float32", "int8", "float32", "int16", "int32"])))
)
@pytest.mark.parametrize("name", ["apply_mask", "apply_bitmask"])
def test_masks_in_c(name, target, dtype):
    prove(name, target, dtype=dtype)
