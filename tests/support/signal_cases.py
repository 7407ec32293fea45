"""Cases for tflite-micro's signal operators."""

import numpy as np

from tests.support.builder import TYPE_CODES, Case, random_values


def signal(model, name, inputs, outputs, **options):
    return model.op("CUSTOM", inputs, outputs, custom_name=f"Signal{name}", **options)


def flag(model):
    return model.tensor((), "bool")


def any_loudness(model, rng, count, type):
    """Random inputs are all near full scale, so each is divided by a power of two of its own."""
    divisors = model.constant(2 ** rng.integers(0, 31, count).astype(np.int32))
    quiet = model.op("DIV", [model.input([count], "int32"), divisors], model.tensor([count], "int32"))
    return model.op("CAST", [quiet], model.tensor([count], type))


def window(shift):
    def build(model, rng):
        x, weights = model.input((2, 37), "int16"), model.constant(random_values(rng, 37, "int16"))
        return signal(model, "Window", [x, weights], model.like(x), shift=shift)

    return Case(f"signal_window_{shift}", build)


def auto_scale(model, rng):
    x = model.input([45], "int16")
    return signal(model, "FftAutoScale", [x], [model.like(x), model.tensor((), "int32")])


def fft(type, length, shape, inverse=False):
    def build(model, rng):
        x, y = model.input(shape, type), model.tensor((*shape[:-1], length if inverse else length + 2), type)
        return signal(model, "Irfft" if inverse else "Rfft", [x], y, T=TYPE_CODES[type], fft_length=length)

    return Case(f"signal_{'irfft' if inverse else 'rfft'}_{type}_{length}", build, random_samples=1)


def bands(model, rng):
    """Energy, filter bank and square root, since the interpreter takes no uint64 input."""
    energy = signal(
        model, "Energy", [model.input([66], "int16")], model.tensor([33], "uint32"), start_index=0, end_index=33
    )
    widths = rng.integers(0, 9, 11).astype(np.int16)
    starts, firsts = rng.integers(0, 25, 11).astype(np.int16), (np.cumsum(widths) - widths).astype(np.int16)
    weights = rng.integers(0, 4097, (2, widths.sum())).astype(np.int16)
    tables = map(model.constant, (*weights, starts, firsts, widths))
    sums = signal(model, "FilterBank", [energy, *tables], model.tensor([10], "uint64"), num_channels=10)
    return signal(model, "FilterBankSquareRoot", [sums, model.constant(2)], model.tensor([10], "uint32"))


def noise(clamping):
    def build(model, rng):
        x = any_loudness(model, rng, 67, "uint32")
        shares = {"smoothing": 409, "one_minus_smoothing": 15975, "min_signal_remaining": 819}
        shares |= {"alternate_smoothing": 9000, "alternate_one_minus_smoothing": 7384, "spectral_subtraction_bits": 14}
        clean, estimate = outputs = [model.like(x), model.like(x)]
        options = {"num_channels": 67, "smoothing_bits": 10 * clamping, "clamping": clamping}
        signal(model, "FilterBankSpectralSubtraction", [x], outputs, **shares, **options)
        table = model.constant(random_values(rng, 125, "int16"))
        even = signal(model, "PCAN", [clean, estimate, table], model.like(x), snr_shift=9)
        return signal(
            model, "FilterBankLog", [even], model.tensor([67], "int16"), input_correction_bits=3, output_scale=1600
        )

    return Case(f"signal_noise{'_clamped' * clamping}", build)


def framer(size, step, frames, prefill):
    def build(model, rng):
        x, outputs = model.input((2, frames * step), "int16"), [model.tensor((2, frames, size), "int16"), flag(model)]
        return signal(model, "Framer", [x], outputs, frame_size=size, frame_step=step, prefill=prefill)

    return Case(f"signal_framer_{size}_{step}_{frames}", build)


def stacker(left, right, step):
    def build(model, rng):
        x, outputs = model.input([5], "int16"), [model.tensor([5 * (left + right + 1)], "int16"), flag(model)]
        context = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
        return signal(model, "Stacker", [x], outputs, num_channels=5, **context)

    return Case(f"signal_stacker_{left}_{right}_{step}", build)


def delay(model, rng):
    x = model.input((3, 4), "int16")
    return signal(model, "Delay", [x], model.like(x), delay_length=7)


def overlap_add(type):
    def build(model, rng):
        x, y = model.input((2, 3, 8), type), model.tensor((2, 9), type)
        return signal(model, "OverlapAdd", [x], y, T=TYPE_CODES[type], frame_step=3)

    return Case(f"signal_overlap_add_{type}", build)


SIGNAL_CASES = [
    window(12),
    Case("signal_auto_scale", auto_scale),
    fft("int16", 64, (2, 51)),
    fft("int32", 16, (16,)),
    fft("float32", 48, (40,)),
    fft("int16", 40, (2, 42), inverse=True),
    Case("signal_bands", bands),
    noise(clamping=False),
    framer(10, 4, 3, prefill=True),
    stacker(2, 0, 1),
    Case("signal_delay", delay),
    overlap_add("int16"),
]
