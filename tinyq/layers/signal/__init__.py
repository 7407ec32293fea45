"""Layers on sampled signals and their spectra, with the arithmetic of tflite-micro's signal operators."""
