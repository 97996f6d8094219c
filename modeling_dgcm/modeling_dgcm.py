"""DGCM-AVS (Fu et al., arXiv:2608.16285): image, depth and sound to masks of the sounding objects.

Frames are independent: each has one audio vector, and nothing mixes them. Shape letters are defined in layers.py.
"""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from .audio_encoders import PooledWhisper, VGGish
from .configuration_dgcm import DGCMConfig, label_keys
from .dadm import DepthAwareModulator
from .dgpf import ProgressiveFusion
from .errors import InputError
from .graphs import Graphs, replayed
from .inference import fastest_dtype, folded
from .loss import matching_loss
from .pipeline_dgcm import DGCMPipeline  # noqa: F401 (imported so that a saved model carries its code)
from .pixel_decoder import PixelDecoder
from .pretrained import fetching, load_audio_encoder, load_backbone
from .probes import Probes, as_queries, probe_losses
from .query_decoder import QueryDecoder
from .spectrogram import spectrogram_network
from .visual_encoder import VisualEncoder

# Parameters with one block of rows for each label, in a model with probes.
LABEL_ROWS = (
    "decoder.queries.",
    "decoder.query_positions.",
    "probes.sight.labels.",
    "probes.hearing.labels.",
    "probes.hearing.memory_labels",
    "probes.spectrogram.labels.",
    "probes.spectrogram.say",
)


@dataclass
class DGCMOutput(ModelOutput):
    """What `Mask2FormerForUniversalSegmentation` returns, with the loss's parts in `losses`."""

    loss: Tensor | None = None
    class_queries_logits: Tensor | None = None  # [N, Q, K + 1]; the last is "no object"
    masks_queries_logits: Tensor | None = None  # [N, Q, H / 4, W / 4]
    losses: dict[str, Tensor] | None = None


class DGCMModel(PreTrainedModel):
    """`DGCMModel(config)` has random weights; `from_encoders` starts from pretrained ones."""

    config: DGCMConfig
    main_input_name = "pixel_values"
    input_modalities = ("image", "audio")
    _auto_class = "AutoModel"
    _supports_sdpa = True
    inference_only = False
    graphs: Graphs | None = None

    def __init__(self, config: DGCMConfig) -> None:
        super().__init__(config)
        self.visual_encoder = VisualEncoder(config)
        self.depth_encoder = VisualEncoder(config) if config.use_depth and not config.share_encoder else None
        channels = self.visual_encoder.channels

        self.audio_encoder: VGGish | PooledWhisper | None = None
        self.probes = None
        audio_size = 0
        if config.fusion != "none":
            if config.whisper_config is None:
                self.audio_encoder = VGGish(list(config.vggish_channels), config.vggish_hidden_size)
            else:
                self.audio_encoder = PooledWhisper(config.whisper_config)
            audio_size = self.audio_encoder.output_size
        if config.probe_size:
            self.probes = Probes(config, sum(self.visual_encoder.backbone.channels), audio_size)
            audio_size = config.probe_size

        self.modulators = nn.ModuleList(
            DepthAwareModulator(size, config.low_window, config.high_window) for size in channels if config.use_dadm
        )
        self.pixel_decoder = PixelDecoder(config, channels)
        self.fusion = ProgressiveFusion(config, channels[0], audio_size)
        self.decoder = QueryDecoder(config, audio_size)
        self.post_init()
        if not next(self.parameters()).is_meta:
            self._start_parts()
        self.train()

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """Moving or casting the model lets go of the memory that its graphs hold."""
        self.graphs = self.graphs and Graphs()
        return super()._apply(*args, **kwargs)

    @replayed
    def forward(
        self,
        pixel_values: Tensor,
        depth_values: Tensor | None = None,
        input_features: Tensor | None = None,
        mask_labels: list[Tensor] | None = None,
        class_labels: list[Tensor] | None = None,
        *,
        num_frames: float | None = None,
        num_masks: float | None = None,
        visual_features: list[Tensor] | None = None,
        depth_features: list[Tensor] | None = None,
        audio_embeddings: Tensor | None = None,
        visible_labels: Tensor | None = None,
        heard_labels: Tensor | None = None,
    ) -> DGCMOutput:
        """Segment N frames, prepared by `DGCMProcessor`.

        Args:
            pixel_values, depth_values: [N, 3, H, W], normalised.
            input_features: [N, 96, 64] for VGGish, [N, bands, steps] for Whisper.
            mask_labels, class_labels: for each frame, masks [M, H, W] of 0 and 1 and their label ids [M].
            num_frames, num_masks: the loss's denominators, by default this batch's own counts. With the counts of
                a whole optimiser step, the losses of its ranks and micro-batches add up to that of one batch.
            visual_features, depth_features, audio_embeddings: stored outputs of frozen encoders.
            visible_labels, heard_labels: for probes, where known: the ids [N, H, W] of all objects in view, and
                [N, K] with 1 for each label that is heard, in view or not.
        """
        self._check_inputs(pixel_values, depth_values, input_features if audio_embeddings is None else audio_embeddings)
        pixel_values = self._as_maps(pixel_values)
        visual_features = self._features(self.visual_encoder, pixel_values, visual_features)
        visual = depth = self.visual_encoder(visual_features, pixel_values)
        if self.config.use_depth:
            encoder, depth_values = self.depth_encoder or self.visual_encoder, self._as_maps(depth_values)
            depth = encoder(self._features(encoder, depth_values, depth_features), depth_values)
        audio = audio_embeddings
        if audio is None and self.audio_encoder is not None:
            audio = self.audio_encoder(input_features.to(pixel_values.dtype))  # type: ignore[union-attr]
        hints = {}
        if self.probes is not None:
            seen, (audio, heard) = self.probes.sight(visual_features), self.probes.hear(audio, input_features)
            hints = self.probes.hints(seen, heard)

        stages = zip(visual, depth, [project for project, _ in self.pixel_decoder.entrances], strict=True)
        if self.config.use_dadm:
            fused = [modulate(*stage) for modulate, stage in zip(self.modulators, stages, strict=True)]
        else:
            fused = [project(v + d) for v, d, project in stages]
        finest, levels = self.pixel_decoder(fused)
        mask_features, audio = self.fusion(finest, depth[0], audio)
        supervised = mask_labels is not None and class_labels is not None
        predictions = self.decoder(mask_features, levels, audio, supervised and self.probes is None, **hints)
        if self.probes is not None:
            final = self.probes.conclude(seen, heard, predictions[-1], pixel_values, mask_features)
            sounding = self.probes.lenient(final[1])
            predictions = [as_queries(final[0], sounding, visual_features[-1], self.config.cohesion)]

        output = DGCMOutput(
            class_queries_logits=predictions[-1].classes.float(), masks_queries_logits=predictions[-1].masks.float()
        )
        if mask_labels is None or class_labels is None:
            return output
        if (ids := torch.cat(class_labels)).numel() and ids.max() >= self.config.num_labels:
            raise InputError(f"A target has id {int(ids.max())}, but the model has {self.config.num_labels} labels.")
        frames = num_frames or len(class_labels)
        with torch.autocast(pixel_values.device.type, enabled=False):
            if self.probes is None:
                masks = sum(map(len, class_labels)) if num_masks is None else num_masks
                losses = matching_loss(self.config, predictions, mask_labels, class_labels, frames, masks)
            else:
                targets = mask_labels, class_labels, visible_labels, heard_labels
                losses = probe_losses(self.config, (seen, heard), final, *targets, frames)
        parts = {name: value.detach() for name, value in losses.items()}
        return DGCMOutput(loss=torch.stack(list(losses.values())).sum(), losses=parts, **output)

    def _as_maps(self, images: Any) -> Tensor:
        return images.to(self.decoder.norm.weight.dtype, memory_format=torch.channels_last)

    def _features(self, encoder: VisualEncoder, images: Tensor, stored: list[Tensor] | None) -> list[Tensor]:
        features = stored or encoder.features(images)
        # In the result of `for_inference()`, the backbone may be less precise than the rest.
        return [maps.to(images.dtype) for maps in features] if self.inference_only else features

    def _check_inputs(self, pixels: Tensor, depth: Tensor | None, audio: Tensor | None) -> None:
        needed = {"depth_values": (self.config.use_depth, depth), "input_features": (self.audio_encoder, audio)}
        for name, (used, given) in needed.items():
            if used and given is None:
                raise InputError(f"This model needs {name}; its processor makes them.")
            if used and given is not None and given.shape[0] != pixels.shape[0]:
                raise InputError(f"{name} has {given.shape[0]} rows for {pixels.shape[0]} frames.")

    def backbones(self) -> list[nn.Module]:
        return [encoder.backbone for encoder in (self.visual_encoder, self.depth_encoder) if encoder is not None]

    def train(self, mode: bool = True) -> Self:
        """Also freezes what the config says. Loading forgets `requires_grad`, but always ends by calling this."""
        super().train(mode)
        frozen = self.backbones() if self.config.freeze_backbone else []
        if self.config.freeze_audio_encoder and self.audio_encoder is not None:
            frozen.append(self.audio_encoder)
        if self.probes is not None and self.probes.spectrogram is not None:
            frozen.append(self.probes.spectrogram)  # It learns only from mixtures, before the first step.
        for part in frozen:
            part.requires_grad_(False).eval()
        for name, module in self.named_modules():
            if self.config.freeze_batch_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()
            # Never trained, and so never waited for by DDP: Whisper's sine table and DINOv2's token for hidden patches.
            if name.endswith("whisper.embed_positions"):
                module.requires_grad_(False)
            if getattr(module, "mask_token", None) is not None:
                module.mask_token.requires_grad_(False)
        return self

    @torch.no_grad()
    def _start_parts(self) -> None:
        """Initial values of all but the backbones. `post_init` skips modules without a parameter of their own."""
        nested = {part for model in self.modules() if model is not self and isinstance(model, PreTrainedModel)
                  for part in model.modules()}  # fmt: skip
        own = [module for module in self.modules() if module not in nested]
        for module in own:
            if isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                nn.init.xavier_uniform_(module.weight)
            elif isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight)
        for module in own:
            if hasattr(module, "start"):
                module.start()

    @classmethod
    def from_encoders(
        cls,
        visual: str | Path = "timm/resnet50.tv_in1k",
        audio: str | Path = "vggish",
        audio_layers: int | None = None,
        **settings: Any,
    ) -> Self:
        """A model ready to train: pretrained encoders, and the rest at its initial values.

        Args:
            visual: `timm/<name>`, or the id or folder of a DINOv2 model. The depth encoder starts from it too.
            audio: `vggish` for the published weights, a local file of them, or the id or folder of a Whisper model.
            audio_layers: how many of Whisper's first layers to keep; all by default.
            settings: fields of `DGCMConfig`.
        """
        hears = settings.get("fusion") != "none"
        audio_fields, audio_state = load_audio_encoder(str(audio), audio_layers) if hears else ({}, {})
        backbone_config, backbone_state = load_backbone(str(visual))
        config = DGCMConfig(**{"backbone_config": backbone_config, **audio_fields, **settings})
        if name := config.spectrogram_network:
            with fetching(f"the spectrogram_network {name}"):
                spectrogram_state = spectrogram_network(name, pretrained=True).state_dict()
        model = cls(config)
        for backbone in model.backbones():
            backbone.load_state_dict(backbone_state)
        if model.audio_encoder is not None:
            model.audio_encoder.load_state_dict(audio_state)
        if model.probes is not None and model.probes.spectrogram is not None:
            model.probes.spectrogram.network.load_state_dict(spectrogram_state)
        return model

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        if self.inference_only:
            raise InputError("The result of for_inference() cannot be saved. Save the model that it came from.")
        super().save_pretrained(*args, **kwargs)

    def with_labels(self, labels: list[str]) -> Self:
        """A copy for other labels. Those that keep their name keep what was learned about them."""
        if len(labels) < 2 or labels[0].casefold() != "background":
            raise InputError(f"labels must be 'background' and then at least one name, not {labels!r}.")
        config = copy.deepcopy(self.config)
        config.id2label, config.label2id = dict(enumerate(labels)), {name: i for i, name in enumerate(labels)}
        model = type(self)(config)
        known = label_keys(self.config.labels)
        pairs = [(new, known.index(key)) for new, key in enumerate(label_keys(labels)) if key in known]
        extra = 0 if config.probe_size else 1  # the class head's last row, "no object"
        pairs += [(-1, -1)] * extra
        state, fresh = self.state_dict(), model.state_dict()
        for name in state:
            if name.startswith(LABEL_ROWS if config.probe_size else "decoder.class_head."):
                rows = fresh[name].unflatten(0, (len(labels) + extra, -1))
                for new, old in pairs:
                    rows[new] = state[name].unflatten(0, (self.config.num_labels + extra, -1))[old]
                state[name] = fresh[name]
        model.load_state_dict(state)
        return model.to(self.device).train(self.training)

    def for_inference(self, cuda_graphs: bool = True) -> Self:
        """A copy in the fastest form for this model's device. It takes the same inputs, but is not to train or save.

        With `cuda_graphs`, calls on a CUDA GPU that repeat a shape are replayed from a recording.
        """
        fast = folded(self).to(torch.float32, memory_format=torch.channels_last)
        # With probes, a threshold on the sound decides whole objects, and rounding must not tip it.
        for part in [fast] if self.probes is None else fast.backbones():
            part.to(fastest_dtype(self.device))
        fast.graphs = Graphs() if cuda_graphs else None
        return fast
