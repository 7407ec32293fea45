"""Runs code for the Cortex-M55 on QEMU, since the built-in emulator has no Helium."""
