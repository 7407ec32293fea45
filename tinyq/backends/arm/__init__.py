"""Kernels for Cortex-M cores, and the Thumb-2 assembler that they share."""
