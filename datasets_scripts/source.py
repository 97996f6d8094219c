"""What a reader of raw data gives: clips that are named at once and loaded on request."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from datasets_scripts.problems import Problems, reading
from datasets_scripts.schema import Clip, decode_picture, encode_picture
from modeling_dgcm.errors import InputError
from modeling_dgcm.media_container import check_size
from modeling_dgcm.media_frames import read_image


@dataclass
class ClipSource:
    id: str
    split: str
    files: Sequence[Path]
    load: Callable[[], Clip]  # raises one InputError, with a line for each cause
    sounds: Sequence[str] = ()

    def stamp(self) -> str:
        """Changes when one of the clip's files, or its row of metadata, does."""
        states = [(path.name, (s := path.stat()).st_size, s.st_mtime_ns) for path in self.files if path.exists()]
        return hashlib.sha256(repr((states, list(self.sounds))).encode()).hexdigest()[:16]


@dataclass
class Source:
    subset: str
    labels: Sequence[str]
    clips: list[ClipSource]


def read_all(*groups: tuple[Callable[[Path], Any], Sequence[Path]]) -> list[list[Any]]:
    """Apply each reader to its files. If any fail, one InputError names them all."""
    problems = Problems()
    results: list[list[Any]] = [[] for _ in groups]
    for found, (read, paths) in zip(results, groups, strict=True):
        for path in paths:
            with problems.of(""), reading(path):
                found.append(read(path))
    if problems:
        raise InputError("\n".join(problems[""]))
    return results


def read_picture(path: Path) -> tuple[bytes, tuple[int, int]]:
    """A picture's file and its upright (height, width). An ordinary JPEG or PNG keeps its bytes."""
    file = path.read_bytes()
    with Image.open(path) as image:
        check_size(path, *image.size)
        ordinary = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "L") and not image.has_transparency_data
    if not ordinary:
        file = encode_picture(Image.fromarray(read_image(path).to_ndarray()))
    return file, decode_picture(file).size[::-1]
