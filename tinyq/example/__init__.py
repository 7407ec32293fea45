"""The example that `tinyq demo` runs: a classifier of 8x8 digits, and 200 labelled samples that it was not trained on.

tools/train_example makes both. The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, 1998, CC BY 4.0), as scikit-learn ships it, with pixels divided by 16.
"""

from pathlib import Path

MODEL = Path(__file__).with_name("digits.tflite")
SAMPLES = Path(__file__).with_name("digits.npz")
KWS_RECIPE = Path(__file__).with_name("mlperf_kws.toml")  # an example of an audio recipe
