"""tflite-micro's signal operators: those whose inputs or options need some rearranging to become a layer's."""

import numpy as np

from tinyq.frontends.tflite.scope import Operands
from tinyq.graph import Array, Tensor
from tinyq.layers.blockers import require
from tinyq.layers.builder import Builder, check_shape, known_values
from tinyq.layers.signal import framing, loudness, spectra


def _table(o: Operands, position: int, what: str) -> Array:
    tensor = o.input(position)
    return known_values(tensor, what, (tensor.size,), "int16")


def framer(b: Builder, o: Operands) -> tuple[Tensor, Tensor]:
    size, step, prefill = o.options["frame_size"], o.options["frame_step"], bool(o.options["prefill"])
    return framing.framer(b, o.input(0), o.wanted(), o.wanted(1), size=size, step=step, prefill=prefill)


def stacker(b: Builder, o: Operands) -> tuple[Tensor, Tensor]:
    require(o.input(0).shape == (o.options["num_channels"],), "the input is one row of channels", o.input(0))
    left, right, step = (o.options[f"stacker_{name}"] for name in ("left_context", "right_context", "step"))
    return framing.stacker(b, o.input(0), o.wanted(), o.wanted(1), left=left, right=right, step=step)


def auto_scale(b: Builder, o: Operands) -> list[Tensor]:
    require(len(o.input(0).shape) == 1, "the input is one frame", o.input(0))
    return spectra.auto_scale(b, o.input(0), o.wanted(), o.wanted(1))


def filter_bank(b: Builder, o: Operands) -> Tensor:
    """The spectrum is cut at each band's peak. A stretch has weights for the band below, and `unweights` for above."""
    source, count = o.input(0), o.options["num_channels"]
    require(len(source.shape) == 1, "the input is one spectrum", source)
    names = "weights", "unweights", "first bins", "first weights", "widths"
    falling, rising, *stretches = (_table(o, position, name) for position, name in enumerate(names, 1))
    require(0 < count < min(map(len, stretches)), "there is a stretch of bins on each side of each band", count)
    check_shape((count + 2, source.size), np.dtype(np.int32))
    matrix = np.zeros((count + 2, source.size), np.int32)
    for index, (start, first, width) in enumerate(zip(*(row[: count + 1].tolist() for row in stretches), strict=True)):
        fits = min(start, first, width) >= 0 and first + width <= min(len(falling), len(rising))
        require(fits, "each stretch of bins has its weights", f"{width} from {first}")
        pair = np.stack([falling[first : first + width], rising[first : first + width]])
        inside = matrix[index : index + 2, start : start + width]
        require(not pair[:, inside.shape[1] :].any(), "only padding lies past the spectrum", f"{width} from {start}")
        inside += pair[:, : inside.shape[1]]
    return spectra.band_sums(b, source, matrix[1:-1], o.wanted())


def spectral_subtraction(b: Builder, o: Operands) -> list[Tensor]:
    options = o.options
    require(o.input(0).size == options["num_channels"], "the input is one row of channels", o.input(0))
    smoothing = loudness.Smoothing(
        new_shares=(options["smoothing"], options["alternate_smoothing"]),
        old_shares=(options["one_minus_smoothing"], options["alternate_one_minus_smoothing"]),
        least_share=options["min_signal_remaining"],
        share_bits=options["spectral_subtraction_bits"],
        extra_bits=options["smoothing_bits"],
        clamps=bool(options["clamping"]),
    )
    return loudness.subtract_noise(b, o.input(0), o.wanted(), o.wanted(1), smoothing=smoothing)


def pcan(b: Builder, o: Operands) -> Tensor:
    table = _table(o, 2, "table of gains")
    return loudness.control_gain(b, o.input(0), o.input(1), table, o.wanted(), snr_shift=o.options["snr_shift"])
