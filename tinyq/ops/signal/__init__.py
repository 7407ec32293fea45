"""Operators on sampled signals and their spectra."""
