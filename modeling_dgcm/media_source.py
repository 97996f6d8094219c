"""`Media`: a picture and its sound on one clock, whatever files they come from."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .errors import InputError
from .media_container import MAX_FRAME_RATE, PADDING, Track, check_size, find_tracks, open_container
from .media_frames import IMAGE_SUFFIXES, Converter, Frame, Orientation, list_images, read_image
from .media_sound import SoundReader

TICK = 1e-3  # seconds; Matroska rounds timestamps to this
_HEARD_PAST_END = 2.0  # seconds after `end` that a frame's sound window may cover


class Media:
    """A video, or a still image or folder of frames with a sound file. Building it checks the files.

    Args:
        path: the picture.
        audio: a file whose sound replaces the picture's own.
        start, end: the part to use, in seconds of playback. Times stay those of the whole.
        frame_rate: of a folder's frames. By default they are spread evenly over the sound.

    Attributes:
        size: (height, width) as a player shows it.
        start, end: the part in use. `length` is where playback ends, as far as the file was read.
        sound: the sound's track.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        audio: str | os.PathLike[str] | None = None,
        start: float = 0.0,
        end: float | None = None,
        frame_rate: float | None = None,
    ) -> None:
        self.path = Path(path)
        end = math.inf if end is None else end
        if isinstance(start, str) or isinstance(end, str):
            raise InputError(f"start and end must be numbers of seconds; got {start!r} and {end!r}")
        if not isinstance(audio, str | os.PathLike | None):
            raise InputError(f"audio must be the path of a file, not {type(audio).__name__}")
        if not 0 <= start < end:
            raise InputError(f"start must be 0 or more, and before end; got start {start} and end {end}")
        if frame_rate is not None and not (self.path.is_dir() and frame_rate > 0):
            raise InputError(f"{self.path}: a frame rate must be above 0, and applies only to a folder of frames")

        self.images = self._find_images()
        # Frames are spread over the whole sound, so its whole length is needed.
        until = math.inf if self.images else end + _HEARD_PAST_END
        own = {} if self.images else find_tracks(self.path, until)
        if not self.images and "video" not in own:
            raise InputError(f"{self.path}: no picture, only sound")
        heard = own if audio is None else find_tracks(Path(audio), until)
        if "audio" not in heard:
            raise InputError(f"{audio or self.path}: no sound track")
        self.sound: Track = heard["audio"]
        self._picture = own.get("video")

        if self._picture is None:
            self.length = len(self.images) / frame_rate if frame_rate else self.sound.end
            self.frame_rate = len(self.images) / max(self.length, TICK)
        else:
            self.frame_rate = self._picture.packets / max(self._picture.end - self._picture.start, TICK)
            sound_goes_on = audio is None and self.sound.end > self._picture.end + PADDING
            self.length = self.sound.end if sound_goes_on else self._picture.end  # players hold the last frame
        if self.frame_rate > MAX_FRAME_RATE + 1:
            raise InputError(
                f"{self.path}: {self.frame_rate:.0f} frames a second is past the limit of {MAX_FRAME_RATE}"
            )
        self.start, self.end = start, min(end, self.length)
        self._shown_from = max(start, self._picture.start if self._picture else 0.0)
        if self._shown_from >= self.end - TICK:
            raise InputError(f"{self.path}: no picture from {start:g} s to {end:g} s; it lasts {self.length:.2f} s")
        self.first_frame = next(self._picture.decode())[1] if self._picture else read_image(self.images[0])
        self.orientation = Orientation.of(self.first_frame)
        self.size = self._display_size()

    def times(self, fps: float) -> list[float]:
        """The times k / fps at which there is a picture; its first moment if the part falls between two of them."""
        grid = (index / fps for index in count(math.ceil((self._shown_from - TICK) * fps)))
        on_screen = takewhile(lambda time: time < self.end - 2 * TICK, grid)
        return [time for time in on_screen if time >= 0] or [self._shown_from]

    def frames(self) -> Iterator[Frame]:
        """Every frame from `start` to `end`, not yet converted. Each lasts until the next."""
        if self._picture is None:
            for index, path in enumerate(self.images):
                time, until = max(index / self.frame_rate, self.start), min((index + 1) / self.frame_rate, self.end)
                if time < until:
                    yield Frame(time, until, read_image(path))
            return
        since, shown = self._shown_from, None
        for time, raw in self._picture.decode(self.start):
            if shown is not None and time > since + TICK / 2:
                if time >= self.end - TICK / 2:
                    break
                yield Frame(since, time, shown)
                since = time
            elif shown is not None and since > self._shown_from:  # a timestamp that repeats or falls back
                continue
            shown = raw
        if shown is not None:
            yield Frame(since, self.end, shown)

    def pictures(self, times: Iterable[float], size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        """Upright uint8 RGB [H, W, 3] at each of the rising `times`, at display size or `size` (height, width)."""
        times = list(times)
        if times != sorted(times) or not all(self.start - TICK <= time <= self.end + TICK for time in times):
            raise InputError(f"{self.path}: times must rise, and lie in {self.start:g} to {self.end:g} s")
        converter = Converter(self.orientation, size or self.size)
        return (converter.rgb(frame.raw) for frame in frames_at(self.frames(), times))

    def waveform(self, rate: int = 16000) -> np.ndarray:
        """float32 [channels, samples] from `start` to `end`, whole in memory."""
        reader = SoundReader(self.sound, rate, self.start)
        return reader.read(round(self.start * rate), round((self.end - self.start) * rate))

    def _find_images(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path] if self.path.suffix.lower() in IMAGE_SUFFIXES and self.path.is_file() else []
        if images := list_images(self.path):
            return images
        raise InputError(f"{self.path}: the folder holds no images")

    def _display_size(self) -> tuple[int, int]:
        height, width = self.first_frame.height, self.first_frame.width
        if self._picture:
            with open_container(self.path) as container:
                stream: Any = container.streams[self._picture.index]
                width = max(1, round(width * float(stream.sample_aspect_ratio or 1)))
        check_size(self.path, width, height)
        return (width, height) if self.orientation.transpose else (height, width)


def frames_at(frames: Iterator[Frame], times: Iterable[float]) -> Iterator[Frame]:
    """The frame on screen at each of the rising `times`."""
    frame = next(frames)
    for time in times:
        while frame.until <= time + TICK and (following := next(frames, None)):
            frame = following
        yield frame


def fit_within(size: tuple[int, int], scale: float, multiple: int = 1) -> tuple[int, int]:
    """`size` scaled down by `scale`, never up, with each side rounded up to a multiple."""
    height, width = (math.ceil(max(1, round(side * min(scale, 1.0))) / multiple) * multiple for side in size)
    return height, width
