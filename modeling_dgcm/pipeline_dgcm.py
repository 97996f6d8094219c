"""The "audio-visual-segmentation" task for `transformers.pipeline`."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from transformers import Pipeline

from .media_source import Media
from .segmentation import Segmentation
from .streaming import Segmenter

_MEDIA_OPTIONS = ("audio", "start", "end", "frame_rate")
_STREAM_OPTIONS = ("fps", "labels", "threshold")


class DGCMPipeline(Pipeline):
    """Masks the objects that make the sound in a video file.

    A call gives a dict for each segmented frame: `time` in seconds, `mask` as uint8 [H, W] label ids, and `objects`.
    It takes `audio`, `start`, `end` and `frame_rate` as `Media` does, and `fps`, `labels` and `threshold` as
    `Segmenter.stream` does.

    Example:
        >>> segment = pipeline("audio-visual-segmentation", model=modeling_dgcm.starter_checkpoint())
        >>> segment("clip.mp4", fps=2)[0]["objects"]
    """

    _load_processor = True
    _load_image_processor = _load_video_processor = _load_feature_extractor = _load_tokenizer = False

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter(self.model, self.processor)

    def __call__(self, videos: Any, batch_size: int | None = None, **options: Any) -> Any:
        """`batch_size` has no effect: each video is batched as it streams."""
        return super().__call__(videos, batch_size=1, **options)

    def stream(self, video: str | os.PathLike[str], **options: Any) -> Iterator[dict[str, Any]]:
        """The same frames as a call, one at a time, so that a long video's masks need not fit in memory."""
        for_media, for_stream, _ = self._sanitize_parameters(**options)
        media = self.preprocess(video, **self._preprocess_params | for_media)
        return map(_as_dict, self._forward(media, **self._forward_params | for_stream))

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Save the model and the processor, which carry this pipeline's code. The base class omits the processor."""
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        known = _MEDIA_OPTIONS + _STREAM_OPTIONS
        if unknown := options.keys() - {*known, "local_files_only"}:  # `pipeline()` passes that one on
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(known)}")
        for_media, for_stream = (
            {name: options[name] for name in names if name in options} for names in (_MEDIA_OPTIONS, _STREAM_OPTIONS)
        )
        return for_media, for_stream, {}

    def preprocess(self, video: str | os.PathLike[str], **options: Any) -> Media:
        return Media(video, **options)

    def _forward(self, media: Media, **options: Any) -> Iterator[Segmentation]:
        return self.segmenter.stream(media, **options)

    def postprocess(self, results: Iterator[Segmentation]) -> list[dict[str, Any]]:
        return [_as_dict(result) for result in results]


def _as_dict(result: Segmentation) -> dict[str, Any]:
    return {"time": result.time, "mask": result.mask, "objects": result.objects}
