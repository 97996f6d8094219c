"""Estimated depth: Depth Anything V2 by default, or any depth model of transformers."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModelForDepthEstimation

from .image_processing_dgcm import as_rgb, scale_to_unit
from .inference import fastest_dtype, pick_device
from .pretrained import fetching, load_whole

DEFAULT_DEPTH_MODEL = "depth-anything/Depth-Anything-V2-Small-hf"
DEFAULT_DEPTH_SIZE = 518
BATCH_SIZE = 8
CPU_PLANE_BYTES = 640_000  # of one channel of a batch. With larger maps a CPU takes longer for each frame.
DISTANCE_MODELS = ("depth_pro", "glpn", "prompt_depth_anything", "zoedepth")


def gives_distance(config: Any) -> bool:
    """Metric models give distance; relative ones give its inverse, which is larger for nearer things."""
    return config.model_type in DISTANCE_MODELS or getattr(config, "depth_estimation_type", None) == "metric"


class DepthEstimator:
    """Frames to float32 [H, W] at their own size, scaled to 0..1 with near = 1.

    `size` sets the input size of the models that allow a choice: Depth Anything V1 and V2.
    """

    def __init__(self, model_id: str, size: int = DEFAULT_DEPTH_SIZE, device: str | torch.device | None = None) -> None:
        self.device = pick_device(device)
        with fetching(f"the depth model {model_id}", "Check the name and the network, or give precomputed depth."):
            model = load_whole(AutoModelForDepthEstimation, model_id, dtype=fastest_dtype(self.device))
            options = {"size": {"height": size, "width": size}} if model.config.model_type == "depth_anything" else {}
            self.image_processor = AutoImageProcessor.from_pretrained(model_id, **options)
        self.model = model.to(self.device, memory_format=torch.channels_last)
        fitting = max(1, CPU_PLANE_BYTES // (size**2 * model.dtype.itemsize))
        self.batch_size = min(BATCH_SIZE, fitting) if self.device.type == "cpu" else BATCH_SIZE

    def __call__(self, frames: Sequence[Any]) -> list[np.ndarray]:
        maps = []
        for _, group in groupby(map(as_rgb, frames), key=lambda frame: frame.shape):  # mixed shapes do not stack
            alike = list(group)
            for start in range(0, len(alike), self.batch_size):
                maps += self._estimate(alike[start : start + self.batch_size])
        return maps

    @torch.no_grad()
    def _estimate(self, frames: list[np.ndarray]) -> list[np.ndarray]:
        images = list(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2))
        inputs = self.image_processor(images, input_data_format="channels_first", return_tensors="pt")
        outputs = self.model(**inputs.to(self.device, self.model.dtype))
        outputs.predicted_depth = outputs.predicted_depth.float()
        sizes = [frames[0].shape[:2]] * len(frames)
        padded = {"source_sizes": sizes} if self.model.config.model_type == "zoedepth" else {}
        results = self.image_processor.post_process_depth_estimation(outputs, target_sizes=sizes, **padded)
        depth = torch.stack([result["predicted_depth"].reshape(frames[0].shape[:2]) for result in results])
        if gives_distance(self.model.config):
            depth = 1 / depth.clamp_min(1e-3)
        return list(scale_to_unit(depth).cpu().numpy())
