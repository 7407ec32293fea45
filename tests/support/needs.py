"""What a test needs from outside the checkout. A missing need skips it, or with TINYQ_REQUIRE_ALL=1 fails it."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
_WHEELS = {"tflite_micro": "Linux on x86-64"}


def need(found, reason):
    if not found:
        (pytest.fail if os.environ.get("TINYQ_REQUIRE_ALL") == "1" else pytest.skip)(reason)
    return found


def need_tool(name):
    return need(shutil.which(name), f"{name} is not on the PATH")


def need_module(name):
    cause = f"; it has wheels only for {_WHEELS[name]}" if name in _WHEELS else ""
    need(importlib.util.find_spec(name), f"the Python package {name} is not installed{cause}")


def need_posix(what):
    need(os.name == "posix", f"Windows has no {what}")


def need_shared(relative):
    path = SHARED / relative
    need(path.exists(), f"../shared/{relative} is missing")
    return path


def shared_models(folder):
    """For parametrize: paths to pass to need_shared. An absent folder gives one, so that the test still reports it."""
    found = sorted((SHARED / "models" / folder).glob("*.tflite"))
    return [f"models/{folder}/{path.name}" for path in found] or [f"models/{folder}"]
