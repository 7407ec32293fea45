"""Every stand-alone kernel by name."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tinyq.emit.interface import require_c_name
from tinyq.errors import RequestError
from tinyq.options import require_choice
from tinyq.standalone import addition, clamping, clipping, constants, filter_export, gradients
from tinyq.standalone.checks import DTYPES
from tinyq.standalone.export import Standalone
from tinyq.standalone.loops import Mask
from tinyq.targets import Target, find_target


@dataclass(frozen=True)
class Entry:
    summary: str
    export: Callable[..., Standalone]  # of a C name, a target and the settings
    settings: tuple[str, ...]


_KEYWORD = (
    "asm|auto|bool|break|case|char|const|continue|default|do|double|else|enum|extern|for|goto|if|inline|int|long|main|"
    "register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|union|unsigned|void|volatile|while"
)
_WITH = {Mask.NONE: "", Mask.BYTES: ", with a mask", Mask.BITS: ", with a bitmask"}
_UNROLL = {Mask.NONE: ("unroll",), Mask.BYTES: ("unroll",), Mask.BITS: ()}  # a bitmask goes a byte at a time
_DENSE = ("shape", "filters", "weights", "input_zero", "output_zero", "lower", "upper")
_SLIDING = (*_DENSE, "window", "stride", "dilation", "padding")
_FILTERS = {"conv": ("convolution", _SLIDING), "depthwise": ("depthwise", _SLIDING), "dense": ("dense", _DENSE)}

KERNELS = {
    **{
        f"add_fpreq{mask.value}": Entry(
            f"TinyEngine's int8 add{_WITH[mask]}", partial(addition.export, mask=mask), ("scales", *_UNROLL[mask])
        )
        for mask in Mask
    },
    **{
        f"{kind}_fpreq{mask.value}": Entry(
            f"int8 {noun} with float scales{_WITH[mask]}", partial(filter_export.export, kind=kind, mask=mask), settings
        )
        for kind, (noun, settings) in _FILTERS.items()
        for mask in Mask
    },
    **{
        f"apply{mask.value}": Entry(
            f"a gradient, zeroed by a {mask.value[1:]}", partial(gradients.export, mask=mask), ("dtype", *_UNROLL[mask])
        )
        for mask in (Mask.BYTES, Mask.BITS)
    },
    "clip": Entry("bounds that broadcast, whole or by tiles", clipping.export, ("dtype",)),
    "clamp": Entry("scalar bounds, shared between cores", clamping.export, ("unroll", "line_bytes")),
    **{
        f"{operation}_constant": Entry(text, partial(constants.export, operation=operation), ("activation", "unroll"))
        for operation, (text, _) in constants.OPERATIONS.items()
    },
}


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def generate(kernel: str, target: Target | str, name: str | None = None, **settings: Any) -> Standalone:
    require_choice("kernel", kernel, KERNELS)
    name = kernel if name is None else name
    require_c_name(name)
    if re.fullmatch(_KEYWORD, name):
        raise RequestError(f"{name!r} cannot name a C function; try '{name}_kernel'")
    entry = KERNELS[kernel]
    for setting in settings:
        if setting not in entry.settings:
            raise RequestError(
                f"{kernel} has no use for {flag(setting)}; it takes {', '.join(map(flag, entry.settings))}"
            )
    require_choice("dtype", settings.get("dtype", DTYPES[0]), DTYPES)
    return entry.export(name, find_target(target), **settings)
