"""The options of tflite-micro's signal operators, which are custom operators with a FlexBuffers map of integers."""

import struct

from flatbuffers import flexbuffers

from tinyq.formats.tflite_flatbuffer import DamagedModel

SIGNAL_OPTIONS = {
    "SignalDelay": ("delay_length",),
    "SignalEnergy": ("start_index", "end_index"),
    "SignalFftAutoScale": (),
    "SignalFilterBank": ("num_channels",),
    "SignalFilterBankLog": ("input_correction_bits", "output_scale"),
    "SignalFilterBankSpectralSubtraction": (
        *("num_channels", "clamping", "min_signal_remaining", "smoothing_bits", "spectral_subtraction_bits"),
        *("smoothing", "one_minus_smoothing", "alternate_smoothing", "alternate_one_minus_smoothing"),
    ),
    "SignalFilterBankSquareRoot": (),
    "SignalFramer": ("frame_size", "frame_step", "prefill"),
    "SignalIrfft": ("fft_length",),
    "SignalOverlapAdd": ("frame_step",),
    "SignalPCAN": ("snr_shift",),
    "SignalRfft": ("fft_length",),
    "SignalStacker": ("num_channels", "stacker_left_context", "stacker_right_context", "stacker_step"),
    "SignalWindow": ("shift",),
}


def signal_options(kind: str, data: bytes) -> dict[str, int]:
    try:
        return {name: int(flexbuffers.GetRoot(data).AsMap[name].AsInt) for name in SIGNAL_OPTIONS[kind]}
    except (LookupError, TypeError, ValueError, ArithmeticError, struct.error):
        raise DamagedModel(f"the options of a {kind} lack one of {', '.join(SIGNAL_OPTIONS[kind])}") from None
