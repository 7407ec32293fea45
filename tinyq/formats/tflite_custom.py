"""The custom operators that tflite-micro has, and their options: signals, detection and compressed weights."""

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


DECODE, DETECTION = "TFLM_DECODE", "TFLite_Detection_PostProcess"
_FLOATS = ("nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale")
_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": 0}
CUSTOM_OPTIONS = SIGNAL_OPTIONS | {
    DECODE: (),
    DETECTION: ("num_classes", "max_detections", "max_classes_per_detection", *_FLOATS, *_DEFAULTS),
}


def custom_options(kind: str, data: bytes) -> dict[str, float]:
    def value(name: str) -> float:
        try:
            entry = flexbuffers.GetRoot(data).AsMap[name]
        except KeyError:
            return _DEFAULTS[name]
        return entry.AsFloat if name in _FLOATS else int(entry.AsInt)

    try:
        return {name: value(name) for name in CUSTOM_OPTIONS[kind]}
    except (LookupError, TypeError, ValueError, ArithmeticError, struct.error):
        raise DamagedModel(f"the options of a {kind} lack one of {', '.join(CUSTOM_OPTIONS[kind])}") from None
