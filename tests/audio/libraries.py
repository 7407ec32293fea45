"""What other libraries compute for each recipe in recipes-1/, through their own arguments.

They are too large to install for the tests, so libraries.npz holds their results for `vowels()`: those of TensorFlow
2.22.1, torchaudio 2.11.1 and librosa 0.11.0. Running this file records them again.
"""

from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_suffix(".npz")


def vowels(length=6400):
    """Like speech at 16 kHz: the harmonics of a gliding pitch under two moving formants, swelling out of hiss."""
    time = np.linspace(0, 1, length)
    pitch, harmonics = 110 + 90 * time, np.arange(1, 38)[:, None]
    formants = sum(1 / (1 + ((harmonics * pitch - at) / 120) ** 2) for at in (700 - 400 * time, 1100 + 1200 * time))
    voice = (formants * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / 16000)).sum(axis=0)
    hiss = np.random.RandomState(0).normal(0, 20, length)
    return np.rint(6000 * voice * np.sin(np.pi * time) ** 4 + hiss).astype(np.int16)


def tensorflow(clip):
    import tensorflow as tf

    def log_mel(spectra, *bands):
        matrix = tf.signal.linear_to_mel_weight_matrix(bands[0], 257, 16000, *bands[1:])
        return tf.math.log(spectra @ matrix + 1e-6)

    x = clip.astype(np.float32) / 2**15
    hamming = tf.abs(tf.signal.stft(4 * x, 401, 160, window_fn=tf.signal.hamming_window)) ** 2
    hann = tf.abs(tf.signal.stft(x, 480, 320))
    return {
        "tf-mfcc": tf.signal.mfccs_from_log_mel_spectrograms(log_mel(hann, 40, 20, 4000))[:, :10],
        "tf-log-mel": (log_mel(hamming, 20) + 3) / 2.5,
    }


def torchaudio(clip):
    import torch
    from torchaudio.transforms import MFCC, AmplitudeToDB, MelSpectrogram

    x = torch.tensor(clip / 2**15, dtype=torch.float32)
    window = {"n_fft": 512, "win_length": 400, "hop_length": 160, "center": False}
    bands = {"n_mels": 23, "mel_scale": "slaney", "norm": "slaney"}
    return {
        "torchaudio-log-mel": AmplitudeToDB()(MelSpectrogram(n_mels=32)(x)).T,
        "torchaudio-mfcc": MFCC(n_mfcc=13, log_mels=True, melkwargs=window | bands)(x).T,
    }


def librosa(clip):
    from librosa import feature, power_to_db

    y = clip.astype(np.float32) / 2**15
    bands = {"n_mels": 24, "fmin": 50, "htk": True, "norm": None}
    narrow = feature.melspectrogram(y=y, sr=8000, n_fft=256, hop_length=192, power=1, **bands)
    wide = feature.melspectrogram(y=y, sr=16000, n_fft=480, win_length=401, hop_length=240, n_mels=40)
    return {
        "librosa-log-mel": np.log10(np.maximum(narrow, 1e-5)).T,
        "librosa-mfcc": feature.mfcc(S=power_to_db(wide, top_db=None), n_mfcc=20).T,
    }


def features_of(clip):
    return {name: np.asarray(rows) for of in (torchaudio, librosa, tensorflow) for name, rows in of(clip).items()}


if __name__ == "__main__":
    np.savez_compressed(RECORDED, **features_of(vowels()))
