"""COCO and ESC-50, as downloaded, as a corpus."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from datasets_scripts.compose.corpus import OTHER, SPLITS, Corpus, Photo, Sound, merged, read_sound
from datasets_scripts.schema import UNLABELLED
from datasets_scripts.tables import read_table, read_text
from modeling_dgcm.errors import InputError

SMALLEST = 0.01  # the share of a photo that an object must cover for the photo to count as one of its class
# ESC-50's categories that have another name as labels. The rest keep theirs: cat, cow, dog, sheep, train and so on.
ESC_LABELS = {
    "bird": ["chirping_birds", "crow"],
    "clock": ["clock_alarm", "clock_tick"],
    "hen": ["hen", "rooster"],
    "keyboard": ["keyboard_typing"],
    "person": ["breathing", "coughing", "crying_baby", "laughing", "sneezing", "snoring"],
    "toilet": ["toilet_flush"],
    "vehicle": ["car_horn", "engine"],
    OTHER: ["mouse_click"],
}
VALIDATION_FOLD = "5"


def _draw(size: tuple[int, int], objects: list[tuple[int, Any]]) -> np.ndarray:
    """Polygons, or for crowds run lengths down the columns. Small objects go on top."""
    ids = Image.new("L", size)
    for index, outline in objects:
        if isinstance(outline, dict):
            runs = np.repeat(np.arange(len(outline["counts"])) % 2 == 1, outline["counts"])
            ids.paste(index, mask=Image.fromarray(runs.reshape(size).T))
        else:
            for polygon in outline:
                ImageDraw.Draw(ids).polygon(polygon, index)
    return np.asarray(ids)


def read_coco(root: Path) -> Corpus:
    """`root` holds annotations/instances_<split>2017.json and <split>2017/, for train and perhaps val."""
    files = {split: root / "annotations" / f"instances_{split}2017.json" for split in SPLITS}
    if not files["train"].exists():
        raise InputError(f"{root} is not COCO 2017: it has no {files['train'].relative_to(root)}.")
    corpus = Corpus()
    for split, file in files.items():
        if not file.exists():
            continue
        try:
            coco = json.loads(read_text(file))
        except json.JSONDecodeError as error:
            raise InputError(f"{file} is not valid JSON: {error}") from error
        names = ["background"] * UNLABELLED
        for category in coco["categories"]:
            names[category["id"]] = merged(category["name"])
        objects = defaultdict(list)
        for item in sorted(coco["annotations"], key=lambda item: -item["area"]):
            objects[item["image_id"]].append(item)
        for image in coco["images"]:
            size, items = (image["width"], image["height"]), objects[image["id"]]
            large = [names[item["category_id"]] for item in items if item["area"] >= SMALLEST * size[0] * size[1]]
            mask = partial(_draw, size, [(item["category_id"], item["segmentation"]) for item in items])
            path = root / f"{split}2017" / image["file_name"]
            if not path.is_file():
                raise InputError(f"{file} lists {path}, which is missing.")
            corpus.photos.append(Photo(path, list(dict.fromkeys(large)), split, "coco", mask, names))
    return corpus


def read_esc50(root: Path) -> Corpus:
    """`root` holds meta/esc50.csv and audio/. The fifth fold is for validation."""
    labels = {category: label for label, categories in ESC_LABELS.items() for category in categories}
    corpus = Corpus()
    for row in read_table(root / "meta" / "esc50.csv", ["filename", "fold", "category"]):
        path, kind = root / "audio" / row["filename"], row["category"]
        if not path.is_file():
            raise InputError(f"{root / 'meta' / 'esc50.csv'} lists {path}, which is missing.")
        split = "val" if row["fold"] == VALIDATION_FOLD else "train"
        corpus.sounds.append(Sound(partial(read_sound, path), labels.get(kind, kind), kind, split))
    return corpus
