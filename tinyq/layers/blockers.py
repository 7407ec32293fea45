"""Why a model is refused, and what to do about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tinyq.errors import RequestError
from tinyq.graph import Layer

# A front end may word a remedy for its own format: see `Refusal.at`.
QUANTIZE_FULLY = "quantize the original model again, to a full-integer one"
EXPORT_AGAIN = "export the model again; this file is damaged, or was edited"
REPLACE_LAYER = "build the layer from the operators in docs/operators.md, or end the model before it with --outputs"
SHRINK = "use a smaller model or a smaller input"
FIX_SHAPES = "export the model with fixed shapes, so that the converter makes this operand a constant"
CALIBRATE = "convert the model again with a representative dataset of real inputs"


@dataclass(frozen=True)
class Blocker:
    """A rule that the model breaks: in one layer, or as a whole where `layer` is None."""

    layer: Layer | None
    rule: str
    found: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.layer or 'the model'}: {self.rule}; found {self.found}"


class Refusal(RequestError):
    """Ends the building of one layer. A front end notes it and goes on to the next."""

    def __init__(self, rule: str, found: object, remedy: str = EXPORT_AGAIN) -> None:
        super().__init__(f"{rule}; found {found}; {remedy}")
        self.rule, self.found, self.remedy = rule, str(found), remedy

    def at(self, layer: Layer | None, wording: Mapping[str, str]) -> Blocker:
        return Blocker(layer, self.rule, self.found, wording.get(self.remedy, self.remedy))


def require(condition: object, rule: str, found: object, remedy: str = EXPORT_AGAIN) -> None:
    if not condition:
        raise Refusal(rule, found, remedy)


class UnsupportedModel(RequestError):
    def __init__(self, blockers: Sequence[Blocker]) -> None:
        self.blockers = tuple(blockers)
        super().__init__(_describe(self.blockers))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.blockers,)


def _describe(blockers: Sequence[Blocker]) -> str:
    """Each remedy once, after the blockers that it removes; layers with the same fault share a line."""
    groups: dict[str, dict[tuple[str, str, str], list[Blocker]]] = {}
    for blocker in blockers:
        fault = (blocker.layer.kind if blocker.layer else "", blocker.rule, blocker.found)
        groups.setdefault(blocker.remedy, {}).setdefault(fault, []).append(blocker)
    lines = [f"the model cannot be converted ({len(blockers)} blocker{'s' * (len(blockers) > 1)}):"]
    for remedy, faults in groups.items():
        for (kind, rule, found), alike in faults.items():
            indices = ", ".join(str(blocker.layer.index) for blocker in alike if blocker.layer)
            several = kind and len(alike) > 1
            lines.append(f"  layers {indices} ({kind}): {rule}; found {found}" if several else f"  {alike[0]}")
        lines.append(f"  Remedy: {remedy}")
    return "\n".join(lines)
