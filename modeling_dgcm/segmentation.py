"""One frame's result: which labels sound, and where."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import cv2
import numpy as np

_DROPOUT_AREA = 0.25  # of the smaller neighbour's


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The masks at `time`, in seconds of playback. They are scaled up to `size` (height, width) on first use.

    Attributes:
        frame_time: when the frame that was segmented came on screen.
        confidence: label id -> coarse float32 [h, w] over the whole frame, for the labels that pass `threshold`
            somewhere. It is 0.5 plus the label's lead over the background, so 0.5 is the model's own boundary.
    """

    time: float
    frame_time: float
    confidence: dict[int, np.ndarray]
    threshold: float
    size: tuple[int, int]
    id2label: Mapping[int, str]

    @cached_property
    def mask(self) -> np.ndarray:
        """uint8 [H, W] of label ids; 0 is the background."""
        return self._painted[0]

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """A dict for each label in the mask, largest first.

        `score` is its mean confidence in 0..1, `area` counts pixels, and `box` is (x1, y1, x2, y2) in pixels, with
        x2 and y2 just outside.
        """
        mask, confidence = self._painted
        objects = []
        for label in self.confidence:
            region = (mask == label).view(np.uint8)
            if area := cv2.countNonZero(region):
                x, y, width, height = cv2.boundingRect(region)
                score = round(cv2.mean(confidence, region)[0], 4)
                box = [x, y, x + width, y + height]
                objects.append({"label": self.id2label[label], "id": label, "score": score, "area": area, "box": box})
        return sorted(objects, key=lambda found: -found["area"])

    @cached_property
    def _painted(self) -> tuple[np.ndarray, np.ndarray]:
        mask = np.zeros(self.size, np.uint8)
        if not self.confidence:
            return mask, mask
        best = np.full(self.size, self.threshold, np.float32)
        for label, coarse in self.confidence.items():
            box, fine = enlarge(coarse, self.threshold, self.size)
            np.copyto(mask[box], label, where=fine > best[box])
            np.maximum(best[box], fine, out=best[box])
        return mask, np.minimum(best, 1.0, out=best)


def enlarge(coarse: np.ndarray, threshold: float, size: tuple[int, int]) -> tuple[tuple[slice, slice], np.ndarray]:
    """Scale a map up to `size` bilinearly, but only in the box where it can pass `threshold`: (box, values)."""
    x, y, width, height = cv2.boundingRect((coarse > threshold).view(np.uint8))
    step_y, step_x = coarse.shape[0] / size[0], coarse.shape[1] / size[1]
    # Even corners, so that the box also covers whole chroma samples.
    top, left = (max(0, int((start - 1) / step / 2) * 2) for start, step in ((y, step_y), (x, step_x)))
    bottom = min(size[0], int((y + height + 1) / step_y / 2 + 1) * 2)
    right = min(size[1], int((x + width + 1) / step_x / 2 + 1) * 2)
    to_coarse = np.array([[step_x, 0, (left + 0.5) * step_x - 0.5], [0, step_y, (top + 0.5) * step_y - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpAffine(coarse, to_coarse, (right - left, bottom - top), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return (slice(top, bottom), slice(left, right)), fine


def steadied(results: Iterable[Segmentation]) -> Iterator[Segmentation]:
    """Fill in a label that drops out for one frame, and remove one that shows for only one.

    Nothing is added before a label's first frame or after its last.
    """
    before = current = None
    for after in results:
        if current is not None:
            before = current if before is None else _steady(before, current, after)
            yield replace(before)  # a copy, so that the full-size masks cached on it are not held here
        current = after
    if current is not None:
        yield current


def without_blips(results: Iterable[Segmentation]) -> Iterator[Segmentation]:
    """Remove a label that shows for under three frames in a row, unless the video's start or end cuts it short."""
    near: deque[Segmentation | None] = deque([None] * 2, maxlen=5)
    for result in chain(results, [None] * 2):
        near.append(result)
        if len(near) == 5 and (current := near[2]) is not None:
            kept = {}
            for label, values in current.confidence.items():
                shown = [other is None or label in other.confidence for other in near]
                if any(all(shown[first : first + 3]) for first in range(3)):
                    kept[label] = values
            yield replace(current, confidence=kept)


def _steady(before: Segmentation, current: Segmentation, after: Segmentation) -> Segmentation:
    def area(result: Segmentation, label: int) -> int:
        return int(np.count_nonzero(result.confidence.get(label, 0.0) > result.threshold))

    kept = {
        label: values
        for label, values in current.confidence.items()
        if label in before.confidence or label in after.confidence
    }
    for label in before.confidence.keys() & after.confidence.keys():
        if area(current, label) < _DROPOUT_AREA * min(area(before, label), area(after, label)):
            kept[label] = morph(before.confidence[label], after.confidence[label], 0.5, current.threshold)
    return replace(current, confidence=kept)


def morph(first: np.ndarray, second: np.ndarray, weight: float, threshold: float) -> np.ndarray:
    """A label's map `weight` of the way from `first` to `second`.

    A region that keeps about its size slides to its new place, since a plain cross-fade would shrink a fast object.
    """
    old, new = (cv2.moments((values > threshold).view(np.uint8)) for values in (first, second))
    if 0 < min(old["m00"], new["m00"]) > 0.7 * max(old["m00"], new["m00"]):
        move = np.array([new[axis] / new["m00"] - old[axis] / old["m00"] for axis in ("m10", "m01")])
        if np.hypot(*move) < max(first.shape) / 4:  # further is a cut, or another object of the same class
            first, second = _shifted(first, weight * move), _shifted(second, (weight - 1) * move)
    return cv2.addWeighted(first, 1 - weight, second, weight, 0)


def _shifted(values: np.ndarray, move: np.ndarray) -> np.ndarray:
    matrix = np.column_stack([np.eye(2), move])
    return cv2.warpAffine(values, matrix, values.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
