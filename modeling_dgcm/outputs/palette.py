"""The colour of each label id, the same in overlays, masks and the demo."""

import colorsys

import numpy as np


def _colour(label: int) -> list[int]:
    # Golden-ratio steps keep any few ids far apart in hue; the saturation parts those that come round close.
    hue = (0.47 + (label - 1) * 0.618034) % 1
    return [round(255 * part) for part in colorsys.hsv_to_rgb(hue, (0.9, 0.6, 1.0)[label // 5 % 3], 1.0)]


PALETTE = np.array([[0, 0, 0], *map(_colour, range(1, 256))], np.uint8)  # [label id, RGB]
