"""A model as an ONNX file that takes any number of frames of one size."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..atomic import staged
from ..errors import InputError
from ..inference import folded
from ..modeling_dgcm import DGCMModel
from ..processing_dgcm import DGCMProcessor

OUTPUTS = ["class_queries_logits", "masks_queries_logits"]


class _Positional(nn.Module):
    def __init__(self, model: DGCMModel, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(**dict(zip(self.names, inputs, strict=True)))
        return tuple(outputs[name] for name in OUTPUTS)


def export_onnx(model: DGCMModel, processor: DGCMProcessor, path: Path, frame_size: tuple[int, int]) -> None:
    """The file takes what the processor makes of frames of `frame_size` (height, width), in float32."""
    if path.exists():
        raise InputError(f"{path} exists. Delete it or choose another name.")
    frames = np.zeros((2, *frame_size, 3), np.uint8)
    sound = {} if model.audio_encoder is None else {"audio": np.zeros(48000), "sampling_rate": 16000}
    inputs = processor(videos=frames, depth=list(frames[..., 0]), **sound)
    count = torch.export.Dim("frames")
    program = torch.onnx.export(
        _Positional(folded(model).cpu().float(), list(inputs)).eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=OUTPUTS,
        dynamic_shapes=(tuple({0: count} for _ in inputs),),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    with staged(path) as scratch:
        program.save(scratch, external_data=False)
