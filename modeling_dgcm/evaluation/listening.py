"""Sounds that no object in the picture makes. A model that listens masks nothing under them."""

from collections.abc import Sequence

import numpy as np

from datasets_scripts.schema import Clip
from datasets_scripts.store import ClipDataset

NOISE_LEVEL = 0.1  # RMS: -20 dBFS
CONDITIONS = {
    "own_sound": "its own sound",
    "silence": "silence",
    "noise": "white noise at -20 dBFS",
    "other_class": "another class's sound",
    "other_clip": "another clip's sound (the data names no classes)",
}


def stranger(dataset: ClipDataset, index: int, clip: Clip, rng: np.random.Generator) -> tuple[str, int] | None:
    """A clip whose sound belongs to nothing that is heard or seen in this one, if there is any."""
    candidates: Sequence[int]
    if any(dataset.sounds):
        labels = dataset.info.labels
        seen = {i for ids in clip.visible or clip.masks for i in np.unique(ids).tolist() if 0 < i < len(labels)}
        taken = {*clip.sounds, *(labels[i] for i in seen)}
        name, candidates = "other_class", [i for i, s in enumerate(dataset.sounds) if s and taken.isdisjoint(s)]
    else:
        name, candidates = "other_clip", [i for i in range(len(dataset)) if i != index]
    return (name, int(rng.choice(candidates))) if candidates else None


def wrong_sounds(dataset: ClipDataset, index: int, clip: Clip) -> dict[str, tuple[np.ndarray, Clip]]:
    """Condition -> a waveform, and the clip at whose labelled frames to listen to it. The same on every run."""
    rng = np.random.default_rng(index)
    noise = NOISE_LEVEL * rng.standard_normal(len(clip.waveform), np.float32)
    sounds = {"silence": (np.zeros_like(clip.waveform), clip), "noise": (noise, clip)}
    if found := stranger(dataset, index, clip, rng):
        other = dataset[found[1]]
        sounds[found[0]] = (other.waveform, other)
    return sounds
