"""AVSBench's metrics as `evaluate` modules.

A clip is reduced at once to pixel counts [frames, 3, K]: predicted, true, and both, for each of K thresholds or
classes. Only these go through `evaluate`, which would take several milliseconds to store a mask.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
import torch

from modeling_dgcm.errors import InputError

BETA_SQUARED = 0.3
# M_F's 255 thresholds for p >= t, rounded as torch rounds them, and then the one that means M_J's p > 0.5.
THRESHOLDS = np.append(torch.linspace(0, 1, 255).numpy(), np.nextafter(np.float32(0.5), np.float32(1)))
AVSS_LABELS = 71
AVSS_FRAMES = 10


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 0)


def _iou_and_f(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    predicted, true, both = counts.swapaxes(0, 1)
    return _ratio(both, predicted + true - both), _ratio((1 + BETA_SQUARED) * both, BETA_SQUARED * true + predicted)


class CountingMetric(evaluate.Metric):
    """Takes clips, each [frames, H, W]. Reference pixels equal to `unlabelled` are left out."""

    def __init__(self, columns: int, unlabelled: int | None) -> None:
        self.columns, self.unlabelled = columns, unlabelled
        super().__init__(keep_in_memory=True)

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(counts=datasets.Value("large_binary"))
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)

    def _count_frame(self, prediction: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError

    def _score(self, clips: Sequence[np.ndarray]) -> dict[str, Any]:
        raise NotImplementedError

    def count(self, prediction: Iterable[Any], reference: Iterable[Any]) -> np.ndarray:
        """One clip's counts. A frame with no labelled pixel is left out."""
        counts = []
        for predicted, true in zip(map(np.asarray, prediction), map(np.asarray, reference), strict=True):
            if predicted.shape != true.shape or true.ndim != 2:
                raise InputError(f"Masks must be [H,W] and of one size, not {predicted.shape} and {true.shape}.")
            if self.unlabelled is not None and not (known := true != self.unlabelled).all():
                predicted, true = predicted[known], true[known]
            if true.size:
                counts.append(self._count_frame(predicted.ravel(), true.ravel()))
        return np.array(counts, np.int64).reshape(-1, 3, self.columns)

    def add_counts(self, clips: Iterable[np.ndarray]) -> None:
        """Add clips that were counted elsewhere, such as in another process."""
        super().add_batch(counts=[counts.tobytes() for counts in clips])

    def add(self, *, prediction: Any, reference: Any) -> None:
        """Add one clip."""
        self.add_counts([self.count(prediction, reference)])

    def add_batch(self, *, predictions: Any, references: Any) -> None:
        """Add several clips."""
        self.add_counts(self.count(*clip) for clip in zip(predictions, references, strict=True))

    def compute(self, *, predictions: Any = None, references: Any = None) -> dict[str, Any]:
        """Score the clips added so far, and these."""
        if predictions is not None:
            self.add_batch(predictions=predictions, references=references)
        return super().compute()

    def _compute(self, counts: list[bytes]) -> dict[str, Any]:
        clips = [np.frombuffer(clip, np.int64).reshape(-1, 3, self.columns) for clip in counts if clip]
        if not clips:
            raise InputError("There is no labelled pixel to score.")
        return self._score(clips)


class BinaryMetric(CountingMetric):
    """M_J and M_F of S4 and MS3, from probabilities of "object". Any non-zero reference pixel is object.

    Each `group_size` consecutive clips are scored together, however they were added, and groups weigh the same.
    Without `sweep`, F is taken at p > 0.5 and not at each group's best threshold: that is for hard masks.
    """

    def __init__(self, group_size: int = 1, sweep: bool = True, unlabelled: int | None = None) -> None:
        if group_size < 1:
            raise InputError(f"The group size must be 1 or more, not {group_size}.")
        self.group_size, self.sweep = group_size, sweep
        super().__init__(len(THRESHOLDS), unlabelled)

    def _count_frame(self, prediction: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
        prediction = prediction.astype(np.float32, copy=False)
        everywhere, on_object = np.sort(prediction), np.sort(prediction[reference != 0])
        if not 0 <= everywhere[0] <= everywhere[-1] <= 1:
            raise InputError(f"Probabilities must lie in 0..1, not in {everywhere[0]}..{everywhere[-1]}.")
        predicted, both = (len(values) - np.searchsorted(values, THRESHOLDS) for values in (everywhere, on_object))
        return [predicted, np.full_like(both, len(on_object)), both]

    def score_clip(self, counts: np.ndarray) -> tuple[float, float]:
        """J and F of some frames."""
        iou, f = _iou_and_f(counts)
        pixels, predicted, has_object = counts[:, 0, 0], counts[:, 0, -1], counts[:, 1, 0] > 0
        j = np.where(has_object, iou[:, -1], 1 - predicted / pixels).mean()
        curve = _ratio(f[has_object].sum(0), has_object.sum())
        return float(j), float(curve[:-1].max() if self.sweep else curve[-1])

    def _score(self, clips: Sequence[np.ndarray]) -> dict[str, Any]:
        groups = (np.concatenate(clips[i : i + self.group_size]) for i in range(0, len(clips), self.group_size))
        j, f = np.mean([self.score_clip(group) for group in groups], axis=0).tolist()
        return {"M_J": j, "M_F": f}


class SemanticMetric(CountingMetric):
    """mIoU and F of AVSS, from label ids. A class is scored on each frame that has it in truth or prediction.

    With `all_classes`, a class that occurs in neither counts as 0, as in AVSS; without, it is left out.
    `padded` fills each clip up to 10 frames with perfect background frames, as the official code does.
    """

    def __init__(
        self,
        num_labels: int = AVSS_LABELS,
        all_classes: bool = True,
        padded: bool = False,
        unlabelled: int | None = None,
    ) -> None:
        self.all_classes, self.padded = all_classes, padded
        super().__init__(num_labels, unlabelled)

    def _count_frame(self, prediction: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
        size = self.columns
        for ids in (prediction, reference):
            if ids.dtype.kind == "f" or ids.min() < 0 or ids.max() >= size:
                raise InputError(f"Label ids must be integers in 0..{size - 1}, not {ids.min()}..{ids.max()}.")
        confusion = np.bincount(reference.astype(np.intp) * size + prediction, minlength=size**2).reshape(size, size)
        return [confusion.sum(0), confusion.sum(1), confusion.diagonal()]

    @staticmethod
    def _per_class(counts: np.ndarray, padding: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        iou, f = (values.sum(0) for values in _iou_and_f(counts))
        frames = counts.any(axis=1).sum(0)
        for total in (iou, f, frames):
            total[0] += padding
        return _ratio(iou, frames), _ratio(f, frames), frames

    def score_clip(self, counts: np.ndarray) -> tuple[float, float]:
        """IoU and F of some frames, as means over the classes that occur in them."""
        iou, f, frames = self._per_class(counts)
        return float(iou[frames > 0].mean()), float(f[frames > 0].mean())

    def _score(self, clips: Sequence[np.ndarray]) -> dict[str, Any]:
        padding = sum(max(AVSS_FRAMES - len(clip), 0) for clip in clips) if self.padded else 0
        iou, f, frames = self._per_class(np.concatenate(clips), padding)
        counted = (frames > 0) | self.all_classes
        return {
            "mIoU": float(iou[counted].mean()),
            "F": float(f[counted].mean()),
            "class_iou": iou.tolist(),
            "class_f": f.tolist(),
            "class_frames": frames.tolist(),
        }
