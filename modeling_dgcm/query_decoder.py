"""Mask2Former's masked-attention decoder, with each frame's sound added to its queries."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_dgcm import DGCMConfig
from .layers import mlp, resize, sine_positions, to_tokens


class Prediction(NamedTuple):
    classes: Tensor  # [N, Q, K + 1] logits, the last being "no object"
    masks: Tensor  # [N, Q, h, w] logits at stride 4


class Attention(nn.Module):
    """Multi-head attention, its residual and its norm."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)

    def forward(
        self, states: Tensor, positions: Tensor, keys: Tensor, values: Tensor, allowed: Tensor | None
    ) -> Tensor:
        q, k, v = (
            tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for tokens in (self.query(states + positions), self.key(keys), self.value(values))
        )
        attended = F.scaled_dot_product_attention(q, k, v, attn_mask=allowed)
        return self.norm(states + self.output(attended.transpose(1, 2).flatten(2)))


class DecoderLayer(nn.Module):
    def __init__(self, config: DGCMConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.cross_attention = Attention(width, config.num_attention_heads)
        self.self_attention = Attention(width, config.num_attention_heads)
        self.feed_forward = mlp(width, config.decoder_ffn_size, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, queries: Tensor, positions: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Tensor:
        queries = self.cross_attention(queries, positions, keys, values, allowed)
        queries = self.self_attention(queries, positions, queries + positions, queries, None)
        return self.norm(queries + self.feed_forward(queries))


class QueryDecoder(nn.Module):
    def __init__(self, config: DGCMConfig, audio_size: int) -> None:
        super().__init__()
        width, wide = config.hidden_size, config.audio_mlp_size
        count = config.num_labels if config.probe_size else config.num_queries
        self.queries = nn.Embedding(count, width)
        self.query_positions = nn.Embedding(count, width)
        self.level_embedding = nn.Embedding(min(3, config.decoder_layers), width)
        self.audio_mlp = mlp(audio_size, wide, wide, width) if config.fusion != "none" else None
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(width)
        # A label's own query only has to say whether that label sounds.
        self.class_head = nn.Linear(width, 1 if config.probe_size else config.num_labels + 1)
        self.mask_head = mlp(width, width, width, width)

    def start(self) -> None:
        if self.class_head.out_features == 1:  # With probes the outputs are corrections, which begin near zero.
            self.class_head.weight.mul_(0.01)
            self.mask_head[-1].weight.mul_(0.01)  # type: ignore[operator]

    def forward(
        self,
        mask_features: Tensor,
        levels: list[Tensor],
        audio: Tensor | None,
        every_layer: bool,
        evidence: Tensor | None = None,
        regions: Tensor | None = None,
    ) -> list[Prediction]:
        """The last prediction, after those of the initial queries and of each earlier layer if `every_layer`.

        With probes, `evidence` [N, Q, C] joins the queries, and each attends where `regions` [N, Q, h, w] is positive.
        """
        queries = self.queries.weight.expand(mask_features.shape[0], -1, -1)
        if self.audio_mlp is not None:
            queries = queries + self.audio_mlp(audio)[:, None]
        if evidence is not None:
            queries = queries + evidence
        levels = levels[: len(self.layers)]
        values = [to_tokens(level) + self.level_embedding.weight[index] for index, level in enumerate(levels)]
        keys = [tokens + sine_positions(level) for tokens, level in zip(values, levels, strict=True)]
        # Resizing is linear, so small features give the same attention masks as resized full-size masks would.
        small = [resize((mask_features if regions is None else regions).detach(), level.shape[-2:]) for level in levels]

        predictions = []
        for index, layer in enumerate(self.layers):
            level = index % len(levels)
            if every_layer:
                predictions.append(self.predict(queries, mask_features))
            with torch.no_grad():
                masks = self.predict(queries, small[level]).masks if regions is None else small[level]
                allowed = masks.flatten(2)[:, None] >= 0
                allowed = allowed | ~allowed.any(-1, keepdim=True)  # an empty mask looks everywhere
            queries = layer(queries, self.query_positions.weight, keys[level], values[level], allowed)
        return [*predictions, self.predict(queries, mask_features)]

    def predict(self, queries: Tensor, features: Tensor) -> Prediction:
        queries = self.norm(queries)
        masks = self.mask_head(queries) @ features.flatten(2)
        return Prediction(self.class_head(queries), masks.unflatten(-1, features.shape[-2:]))
