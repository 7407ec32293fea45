"""Recordings as samples for a model: one clip, heard from end to end, or a folder of clips, each with one answer."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinyq.errors import RequestError
from tinyq.formats.sample_audio import AUDIO_SUFFIXES, as_samples, read_sound
from tinyq.formats.sample_files import SAMPLE_SUFFIXES
from tinyq.formats.sample_folders import classes_of, find_files
from tinyq.formats.samples import Samples, SampleSource, read_samples
from tinyq.frontends.audio.listener import Listener
from tinyq.graph import Array, Graph
from tinyq.reference import Reference


@dataclass(frozen=True, eq=False)
class Heard:
    """What one clip gave."""

    features: Array  # a row for each whole window
    outputs: list[Array]  # a row for each run


@dataclass(frozen=True, eq=False, kw_only=True)
class Clips(Samples):
    """`inputs` are the model's in each run on one clip, or in the last run on each clip of a folder."""

    listener: Listener
    hops: list[Array]  # for each clip, what a device hears from reset
    features: list[Array]
    names: tuple[str, ...] = ()  # of a folder's clips

    def first(self, count: int | None) -> "Clips":
        kept = super().first(count)
        assert isinstance(kept, Clips)
        if self.names or len(kept) == len(self):
            return replace(kept, hops=self.hops[:count], features=self.features[:count], names=self.names[:count])
        rows = self.listener.rows + (len(kept) - 1) * self.listener.stride
        hops = rows + self.listener.front_end.idle_hops
        return replace(kept, hops=[self.hops[0][:hops]], features=[self.features[0][:rows]])

    def heard_by(self, model: Graph) -> Iterator[Heard]:
        """In the reference, each clip from reset."""
        for features in self.features:
            yield Heard(features, Reference(model).run([self.listener.inputs(features)]))

    def outputs(self, heard: Sequence[Heard]) -> list[Array]:
        """A row for each sample. A clip in a folder answers where a single score peaks, or else in its last run."""
        if not self.names:
            return heard[0].outputs
        runs = [int(each.outputs[0].argmax()) if each.outputs[0][0].size == 1 else -1 for each in heard]
        chosen = ([output[run] for output in each.outputs] for each, run in zip(heard, runs, strict=True))
        return list(map(np.stack, zip(*chosen, strict=True)))


def is_sound(source: SampleSource) -> bool:
    """Other sources hold features, which go straight to the model."""
    if isinstance(source, Samples):
        return isinstance(source, Clips)
    if isinstance(source, str | os.PathLike):
        return Path(source).is_dir() or Path(source).suffix.lower() not in SAMPLE_SUFFIXES
    return isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype.itemsize > 1


def read_clips(source: SampleSource, listener: Listener) -> Clips:
    rate = listener.recipe.sample_rate
    if isinstance(source, Clips):  # training loads the model again, so its tensors are not those that read the clips
        return replace(source, listener=listener)
    if isinstance(source, np.ndarray):
        return whole_clip(as_samples(source, rate, rate), listener)
    try:
        if Path(source).is_dir():
            return _read_folder(Path(source), listener)
        return whole_clip(read_sound(Path(source), rate), listener)
    except RequestError as error:
        raise RequestError(f"{source}: {error}") from None


def whole_clip(clip: Array, listener: Listener) -> Clips:
    listener.front_end.require_rows(clip, listener.rows, "the model's input")
    hops = listener.front_end.hops(clip)
    features = listener.front_end.rows(hops)
    return Clips([listener.inputs(features)], listener=listener, hops=[hops], features=[features])


def seeded_clip(listener: Listener, runs: int, seed: int) -> Clips:
    """Noise whose loudness changes with each hop, from silence to clipping."""
    random, hop = np.random.default_rng(seed), listener.recipe.hop_samples
    length = listener.front_end.samples_for(listener.rows + (runs - 1) * listener.stride)
    loudness = np.repeat(2 ** random.uniform(-2, 15, length // hop + 1), hop)[:length]
    return whole_clip((random.standard_normal(length) * loudness).clip(-(2**15), 2**15 - 1).astype(np.int16), listener)


def _read_folder(folder: Path, listener: Listener) -> Clips:
    names, front_end = find_files(folder, AUDIO_SUFFIXES, "recordings"), listener.front_end
    classes, length = classes_of(names), front_end.samples_for(listener.rows)
    clips, short = [], []
    for name in names:
        try:
            clip = read_sound(folder / name, listener.recipe.sample_rate)
            front_end.require_rows(clip, 1, "one window")
        except RequestError as error:
            raise RequestError(f"{name}: {error}") from None
        if len(clip) < length:
            short.append(name)
            clip = np.pad(clip, (0, length - len(clip)))
        clips.append(whole_clip(clip if listener.has_memory else _loudest(clip, length), listener))
    samples = read_samples({"x": np.stack([clip.inputs[0][-1] for clip in clips]), **classes}, [listener.input])
    seconds = length / listener.recipe.sample_rate
    doubt = (
        f"{len(short):,} of {len(names):,} clips are too short for the model's {seconds:.3g} s, so silence follows them"
    )
    return Clips(
        **vars(replace(samples, doubts=(f"{doubt}; the first is {short[0]}",) if short else ())),
        listener=listener,
        hops=[clip.hops[0] for clip in clips],
        features=[clip.features[0] for clip in clips],
        names=tuple(name.as_posix() for name in names),
    )


def _loudest(clip: Array, length: int) -> Array:
    """The stretch with the most energy. Of all that hold nearly as much, the middle one, which centres a word."""
    totals = np.concatenate([[0], np.cumsum(clip.astype(np.int64) ** 2)])
    energies = totals[length:] - totals[:-length]
    starts = np.flatnonzero(energies >= 0.99 * energies.max())
    return clip[starts[len(starts) // 2] :][:length]
