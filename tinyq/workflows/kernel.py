"""`tinyq kernel`: one stand-alone kernel as C, and the check that it equals its NumPy function."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinyq.devices.device import DeviceInfo
from tinyq.devices.opener import open_device
from tinyq.standalone.export import Standalone
from tinyq.standalone.proof import Difference, TrialRunner, trial_payload
from tinyq.targets import Target, find_target


@dataclass(frozen=True)
class KernelVerdict:
    """The costs are of one typical call, for each element of its output."""

    calls: int
    elements: int
    device: DeviceInfo
    instructions_per_element: float | None
    cycles_per_element: float | None
    difference: Difference | None

    @property
    def exact(self) -> bool:
        return self.difference is None


def verify_kernel(
    kernel: Standalone,
    target: Target | str,
    *,
    board: str | os.PathLike[str] | None = None,
    port: str | None = None,
    emulate: bool = False,
    toolchain: str = "auto",
    cflags: Sequence[str] = (),
    progress: Callable[[int, int], None] | None = None,
) -> KernelVerdict:
    """Stops at the first difference."""
    trials = list(kernel.trials())
    payload = trial_payload(kernel, find_target(target), trials)
    costs, difference = [], None
    with open_device(
        payload, board=board, port=port, emulate=emulate, toolchain=toolchain, cflags=cflags, check_alignment=True
    ) as device:
        runner = TrialRunner(kernel, device)
        for number, trial in enumerate(trials):
            difference, cost = runner.attempt(number, trial)
            costs.append(cost)
            if progress:
                progress(len(costs), len(trials))
            if difference:
                break
    sizes = [trial.results["output"].size for trial in trials[: len(costs)] if trial.results]
    instructions, cycles = (total / sizes[0] if total else None for total in (costs[0].instructions, costs[0].cycles))
    return KernelVerdict(len(costs), sum(sizes), device.info, instructions, cycles, difference)
