"""The names and sizes that the header and the source agree on."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tinyq.codegen.unit import c_type
from tinyq.errors import RequestError
from tinyq.graph import Tensor
from tinyq.integers import round_up
from tinyq.payload import Place
from tinyq.plan.plan import Plan
from tinyq.targets import Target

# NAME.h would hide the standard header, and tinyq_run is the name that devices call.
_RESERVED = re.compile("assert|errno|float|limits|math|std(arg|bool|def|int|io|lib)|string|time|tinyq", re.IGNORECASE)


def unreserved(name: str) -> str:
    return f"model_{name}" if _RESERVED.fullmatch(name) else name


def require_c_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or _RESERVED.fullmatch(name):
        raise RequestError(
            f"{name!r} cannot name the generated C: a name is a letter followed by letters, digits and underscores, "
            f"and is not that of a standard header. Choose one such as kws or wake_word"
        )


@dataclass(frozen=True)
class Port:
    """An input or output of an entry point."""

    label: str  # such as "input0" or "train_output1"
    tensor: Tensor
    place: Place
    is_input: bool

    @property
    def pointer_type(self) -> str:
        return ("" if self.is_input else "const ") + c_type(self.tensor.dtype) + " *"

    def signature(self, name: str) -> str:
        return f"{self.pointer_type}{name}_{self.label}({'' if self.is_input else 'const '}void *arena)"


@dataclass(frozen=True)
class Interface:
    name: str
    target: Target
    plans: Mapping[str, Plan]
    state_places: Mapping[Tensor, Place]

    @property
    def macro(self) -> str:
        return self.name.upper()

    @property
    def arena_bytes(self) -> int:
        return max(plan.arena_bytes for plan in self.plans.values())

    @property
    def state_bytes(self) -> int:
        return round_up(max((place.offset + place.size for place in self.state_places.values()), default=0))

    def ports(self, routine: str) -> Iterator[Port]:
        plan, prefix = self.plans[routine], "" if routine == "run" else f"{routine}_"
        for kind, tensors, places in (
            ("input", plan.graph.inputs, plan.inputs),
            ("output", plan.graph.outputs, plan.outputs),
        ):
            for index, (tensor, place) in enumerate(zip(tensors, places, strict=True)):
                yield Port(f"{prefix}{kind}{index}", tensor, place, kind == "input")
