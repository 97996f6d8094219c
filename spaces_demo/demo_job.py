"""One visitor's request: the limits, the sound to use, and the files to show."""

import shutil
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from modeling_dgcm.errors import InputError
from modeling_dgcm.media_source import Media, fit_within
from modeling_dgcm.outputs.folder import MASKS, OVERLAY, SEGMENTS
from modeling_dgcm.outputs.result import Result, write_result
from modeling_dgcm.streaming import Segmenter

OWN, MUTED, OTHER = "The video's own", "Muted", "Another sound"
MAX_SIDE, MAX_FRAME_RATE = 4096, 125


@dataclass(frozen=True)
class Outcome:
    result: Result
    seconds: float
    downloads: list[str]  # the overlay first
    depth: np.ndarray | None  # RGB


class Job:
    """Runs one checkpoint for visitors. `gpu` is ZeroGPU's decorator: a GPU exists only inside what it wraps."""

    def __init__(self, model: Any, processor: Any, max_seconds: float, gpu: Callable | None = None) -> None:
        self.segmenter, self.max_seconds = Segmenter(model, processor), max_seconds
        if processor.use_depth:  # fetched now, and not on a visitor's time
            processor.estimate_depth([np.zeros((64, 64, 3), np.uint8)])

        def segment(video: Path, sound: Path | None, scratch: Path, progress: Callable) -> Outcome | InputError:
            segmenter = Segmenter(model.to("cuda"), processor) if gpu else self.segmenter
            try:
                return _segment(segmenter, Media(video, sound), scratch, progress)
            except InputError as error:  # returned, because ZeroGPU's worker passes on only an exception's name
                return error

        self._segment = gpu(segment) if gpu else segment

    def run(self, video: str | None, choice: str, other: str | None, scratch: Path, progress: Callable) -> Outcome:
        """Write the result into `scratch`. Errors name the visitor's files, but not where the server keeps them."""
        if not video:
            raise InputError("Upload or record a video first, or click the example.")
        if choice == OTHER and not other:
            raise InputError("Upload or record the other sound first.")
        sound = {OWN: None, MUTED: _silence(scratch), OTHER: Path(other or "")}[choice]
        try:
            self._check(Media(video, sound, end=self.max_seconds + 1))
            outcome = self._segment(Path(video), sound, scratch, progress)
        except InputError as error:
            outcome = error
        if isinstance(outcome, Outcome):
            return outcome
        message = str(outcome)
        for path in filter(None, (video, other)):
            message = message.replace(path, Path(path).name)
        raise InputError(message)

    def _check(self, media: Media) -> None:
        if media.end > self.max_seconds + 0.5:
            raise InputError(f"The video is longer than this demo's {self.max_seconds:g} seconds. Please trim it.")
        if max(media.size) > MAX_SIDE or media.frame_rate > MAX_FRAME_RATE:
            raise InputError(f"This demo takes up to {MAX_SIDE} pixels a side and {MAX_FRAME_RATE} frames a second.")


def _segment(segmenter: Segmenter, media: Media, scratch: Path, progress: Callable) -> Outcome:
    result = write_result(segmenter, media, scratch / "out", progress=lambda done, total: progress(done / total))
    masks = shutil.make_archive(str(scratch / MASKS), "zip", result.folder, MASKS)
    downloads = [str(result.folder / OVERLAY), masks, str(result.folder / SEGMENTS)]
    depth = None
    if segmenter.processor.use_depth:
        middle = media.pictures([media.end / 2], fit_within(media.size, 720 / max(media.size)))
        nearness = segmenter.processor.estimate_depth(list(middle))[0]
        depth = cv2.applyColorMap((nearness * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return Outcome(result, media.end, downloads, depth)


def _silence(folder: Path) -> Path:
    """A moment of silence. After a sound's end a video is silent anyway."""
    with wave.open(str(folder / "silence.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(16000))
    return folder / "silence.wav"
