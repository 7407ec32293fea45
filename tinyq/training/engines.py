"""The two places where steps can run. Both give the same bits."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tinyq.devices.device import Device
from tinyq.graph import Array, Graph
from tinyq.program import Program
from tinyq.reference import Reference
from tinyq.training.learner import State


class Engine(Protocol):
    description: str

    def step(self, inputs: Sequence[Array]) -> float:
        """Takes one sample, its label or targets and the learning rate, and returns the loss."""

    def state(self) -> State: ...


class ReferenceEngine:
    description = "the NumPy reference"

    def __init__(self, train: Graph, state: State) -> None:
        self._reference = Reference(train, dict(state))

    def step(self, inputs: Sequence[Array]) -> float:
        return self._reference.trace(inputs)[self._reference.graph.outputs[0]].item()

    def state(self) -> State:
        return dict(self._reference.state)


class DeviceEngine:
    def __init__(self, device: Device, program: Program, state: State) -> None:
        self.description = device.info.description
        self._device, self._routine = device, program.routines["train"]
        # The program may have other state, such as an audio front end's.
        self._places = {tensor: place for tensor, place in program.state_places.items() if tensor in state}
        for tensor, place in self._places.items():
            device.write(place, state[tensor].tobytes())

    def step(self, inputs: Sequence[Array]) -> float:
        self._routine.load(self._device, inputs)
        self._device.step(self._routine.step_range)
        return np.frombuffer(self._device.read(self._routine.outputs[0]), np.float32).item()

    def state(self) -> State:
        return {
            tensor: np.frombuffer(self._device.read(place), tensor.dtype).reshape(tensor.shape)
            for tensor, place in self._places.items()
        }
