"""Labelled photos and sounds, and the reader of a corpus folder that lists them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from datasets_scripts.schema import UNLABELLED
from datasets_scripts.tables import read_table, read_text
from modeling_dgcm.errors import InputError
from modeling_dgcm.waveform import to_mono_16k

OTHER = "other"  # a sound that none of the labels makes
CUTOUT = "cutout"  # the source of a photo that has no background
MERGED = {"bus": "vehicle", "car": "vehicle", "motorcycle": "vehicle", "truck": "vehicle", "tabla": "drum"}
SPLITS = ("train", "val")
Box = tuple[float, float, float, float]


@dataclass
class Photo:
    """`labels` are the classes known to be in it. Without a mask, it may show other things too."""

    path: Path
    labels: list[str]
    split: str
    source: str
    mask: Callable[[], np.ndarray] | None = None  # uint8 [H, W]: an index into `mask_names`, or 255
    mask_names: Sequence[str] = ()
    boxes: list[Box] = field(default_factory=list)

    def pixels(self) -> np.ndarray:
        try:
            with Image.open(self.path) as image:
                return np.asarray(image.convert("RGB"))
        except OSError as error:
            raise InputError(f"{self.path} cannot be read as a photo: {error}") from error

    def ids(self, labels: Sequence[str]) -> np.ndarray:
        """The mask as ids of `labels`; any other class is background."""
        assert self.mask is not None
        table = np.full(256, UNLABELLED, np.uint8)
        table[: len(self.mask_names)] = [labels.index(name) if name in labels else 0 for name in self.mask_names]
        return table[self.mask()]


@dataclass
class Sound:
    """`kind` tells a label's sounds apart, such as a baby's cry from speech, so that each gets a fair share."""

    load: Callable[[], np.ndarray]  # float32, mono, 16 kHz
    label: str
    kind: str
    split: str
    recorded: bool = True  # and not synthesised


@dataclass
class Corpus:
    photos: list[Photo] = field(default_factory=list)
    sounds: list[Sound] = field(default_factory=list)

    def __add__(self, other: "Corpus") -> "Corpus":
        return Corpus(self.photos + other.photos, self.sounds + other.sounds)

    def split(self, name: str) -> "Corpus":
        return Corpus([p for p in self.photos if p.split == name], [s for s in self.sounds if s.split == name])


def merged(label: str) -> str:
    return MERGED.get(label, label)


def read_sound(file: object) -> np.ndarray:
    try:
        return to_mono_16k(*soundfile.read(file, dtype="float32"))
    except soundfile.SoundFileError as error:
        raise InputError(f"{file} cannot be read as sound: {error}") from error


def read_ids(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image)


def _boxes(cell: str, photo: str) -> list[Box]:
    try:
        corners = [map(float, box.split()) for box in cell.split(";") if box.strip()]
        return [(x1, y1, x2, y2) for x1, y1, x2, y2 in corners]
    except ValueError as error:
        raise InputError(f"The boxes of {photo} are {cell!r}, but each must be 'x1 y1 x2 y2'.") from error


def _mask_problems(folder: Path, photo: str, mask: str) -> list[str]:
    with Image.open(folder / photo) as picture, Image.open(folder / mask) as ids:
        if ids.mode not in ("L", "P"):
            return [f"{mask} is of mode {ids.mode}, but must be 8-bit grey or palette, with indices into mask_ids.json"]
        return [] if ids.size == picture.size else [f"{mask} has size {ids.size}, but {photo} has {picture.size}"]


def read_corpus(folder: Path) -> Corpus:
    """A folder with photos.csv, sounds.csv and mask_ids.json, as docs/starter.md describes."""
    photo_rows = read_table(folder / "photos.csv", ["photo", "mask", "labels", "split"])
    sound_rows = read_table(folder / "sounds.csv", ["sound", "label", "split"])
    try:
        names = [merged(name) for name in json.loads(read_text(folder / "mask_ids.json"))]
    except (TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{folder / 'mask_ids.json'} must be a JSON list of names: {error}") from error

    problems = []
    for row in photo_rows + sound_rows:
        files = [row[column] for column in ("photo", "mask", "sound") if row.get(column)]
        missing = [f"{file} is missing" for file in files if not (folder / file).is_file()]
        problems += missing or (_mask_problems(folder, row["photo"], row["mask"]) if row.get("mask") else [])
        if row["split"] not in SPLITS:
            problems.append(f"{' '.join(files)} has split {row['split']!r}, not train or val")
    if problems:
        raise InputError("\n  ".join([f"{folder} has {len(problems)} problems:", *problems]))

    photos = [
        Photo(
            folder / row["photo"],
            list(dict.fromkeys(map(merged, row["labels"].split()))),
            row["split"],
            row.get("source", ""),
            partial(read_ids, folder / row["mask"]) if row["mask"] else None,
            names,
            _boxes(row.get("boxes", ""), row["photo"]),
        )
        for row in photo_rows
    ]
    sounds = [
        Sound(partial(read_sound, folder / row["sound"]), merged(row["label"]), row.get("kind", ""), row["split"])
        for row in sound_rows
    ]
    return Corpus(photos, sounds)
