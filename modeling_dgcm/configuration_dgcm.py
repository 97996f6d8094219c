"""The model's configuration. Its defaults are the paper's binary ResNet-50 model."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig, TimmBackboneConfig
from transformers.configuration_utils import SubConfigSpec

from .errors import InputError

FORMAT_VERSION = 1
FUSIONS = ("progressive", "audio_visual", "none")
PIPELINE_TASK = "audio-visual-segmentation"
STAGES = [-4, -3, -2, -1]  # Strides 4 to 32, whether or not the network also exposes its stem.


def _pipelines() -> dict[str, Any]:
    return {PIPELINE_TASK: {"impl": "pipeline_dgcm.DGCMPipeline", "pt": ["AutoModel"]}}


def label_keys(labels: Sequence[str]) -> tuple[str, ...]:
    """Names as they are compared: without case or punctuation. Label 0 is background, whatever it is called."""
    return ("background", *(re.sub(r"[\s_-]+", " ", name).strip().casefold() for name in labels[1:]))


def timm_backbone(name: str) -> TimmBackboneConfig:
    """The config of a timm network with four stages, such as `resnet50` or `pvt_v2_b5.in1k`."""
    return TimmBackboneConfig(backbone=name.removeprefix("timm/"), out_indices=STAGES)


@strict
class DGCMConfig(PreTrainedConfig):
    """Sizes, ablations and loss weights of a `DGCMModel`; docs/model.md explains each. Label 0 is background."""

    model_type = "dgcm"
    _auto_class = "AutoConfig"
    sub_configs_defaults: ClassVar[dict[str, SubConfigSpec]] = {
        "backbone_config": SubConfigSpec(AutoConfig, "timm_backbone", {"backbone": "resnet50", "out_indices": STAGES}),
        "whisper_config": SubConfigSpec(AutoConfig, "whisper", optional=True),
    }

    format_version: int = FORMAT_VERSION

    # Encoders. Without `whisper_config` the audio encoder is VGGish.
    backbone_config: dict | PreTrainedConfig | None = None
    whisper_config: dict | PreTrainedConfig | None = None
    pyramid_sizes: list[int] | tuple[int, ...] = (32, 64, 64, 64)
    vggish_channels: list[int] | tuple[int, ...] = (64, 128, 256, 512)
    vggish_hidden_size: int = 4096
    freeze_backbone: bool = False
    freeze_audio_encoder: bool = True
    freeze_batch_norm: bool = True

    # The paper's ablations.
    use_depth: bool = True
    share_encoder: bool = False
    use_dadm: bool = True
    low_window: int = 5
    high_window: int = 3
    fusion: str = "progressive"
    use_calibrator: bool = True

    # Decoders.
    hidden_size: int = 256
    num_attention_heads: int = 8
    encoder_layers: int = 6
    encoder_ffn_size: int = 1024
    decoder_layers: int = 9
    decoder_ffn_size: int = 2048
    num_queries: int = 100
    audio_mlp_size: int = 4096
    bridge_scale: float | int = 1e-4

    # Above 0, each label has its own query, which starts from what two probes of this width see and hear.
    probe_size: int = 0
    spectrogram_network: str | None = None  # timm's name for a third probe, which reads Whisper's input
    cohesion: float | int = 0  # how firmly a mask drops what does not look like its surest part

    # Loss.
    class_weight: float | int = 2.0
    mask_weight: float | int = 5.0
    dice_weight: float | int = 5.0
    no_object_weight: float | int = 0.1
    train_num_points: int = 12544

    def __post_init__(self, **kwargs: Any) -> None:
        if self.id2label is None and kwargs.get("num_labels", 2) == 2:  # type: ignore[has-type]
            self.id2label = {0: "background", 1: "object"}
        kwargs.pop("custom_pipelines", None)
        super().__post_init__(**kwargs)
        self.label2id = {name: index for index, name in self.id2label.items()}
        if type(self).__module__.startswith("transformers_modules"):
            # Only as remote code: `pipeline` distrusts any config with this field, even when the package is installed.
            self.custom_pipelines = _pipelines()
        self._check()

    def to_diff_dict(self) -> dict[str, Any]:
        return super().to_diff_dict() | {"custom_pipelines": _pipelines()}

    @property
    def labels(self) -> list[str]:
        """Label names in the order of their ids."""
        return [self.id2label[index] for index in range(self.num_labels)]

    def _check(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"This checkpoint has format version {self.format_version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade dgcm-avs."
            )
        rules = [
            ("fusion", self.fusion in FUSIONS, f"one of {', '.join(FUSIONS)}"),
            ("low_window", self.low_window > 1 and self.low_window % 2, "odd and at least 3"),
            ("high_window", self.high_window > 1 and self.high_window % 2, "odd and at least 3"),
            ("hidden_size", self.hidden_size > 0 and self.hidden_size % 32 == 0, "a multiple of 32"),
            (
                "num_attention_heads",
                self.num_attention_heads > 0 and self.hidden_size % self.num_attention_heads == 0,
                "a divisor of hidden_size",
            ),
            ("decoder_layers", self.decoder_layers > 0, "at least 1"),
            ("num_labels", 2 <= self.num_labels <= 255, "2 to 255, background included"),
            ("share_encoder", self.use_depth or not self.share_encoder, "false when use_depth is false"),
            ("probe_size", self.fusion != "none" or not self.probe_size, "0 when fusion is 'none'"),
            (
                "spectrogram_network",
                not self.spectrogram_network or (self.probe_size and self.whisper_config),
                "null unless the model has Whisper and a probe_size above 0",
            ),
            ("cohesion", self.cohesion >= 0, "0 or more"),
        ]
        for field, holds, expected in rules:
            if not holds:
                raise InputError(f"{field} is {getattr(self, field)!r}, but must be {expected}.")
