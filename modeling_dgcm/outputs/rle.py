"""COCO's compressed run-length masks, as `pycocotools.mask.decode` reads them."""

from typing import Any

import numpy as np


def encode_rle(region: np.ndarray) -> dict[str, Any]:
    """A boolean [H, W] as {"size": [H, W], "counts": text}."""
    pixels = region.ravel(order="F")
    changes = np.flatnonzero(np.diff(pixels, prepend=False))
    runs = np.diff(changes, prepend=0, append=pixels.size)
    runs[3:] = runs[3:] - runs[1:-2]  # from the fourth on, a run is stored relative to the last of its kind
    codes = bytearray()
    for value in runs.tolist():
        # Signed, five bits a character, lowest first; bit 5 says that more follow.
        while not -16 <= value < 16:
            codes.append(48 + (value & 31 | 32))
            value >>= 5
        codes.append(48 + (value & 31))
    return {"size": list(region.shape), "counts": codes.decode()}
