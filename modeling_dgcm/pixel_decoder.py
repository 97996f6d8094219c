"""Mask2Former's pixel decoder: deformable attention over three coarse maps, then a path up to stride 4.

transformers' own has a fixed width of attention maths in the input's dtype and loses its initial offsets in custom
code. The tests hold this one equal to it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_dgcm import DGCMConfig
from .layers import mlp, resize, sine_positions, to_maps, to_tokens

LEVELS = 3
POINTS = 4


def sample_levels(values: Tensor, sizes: list[tuple[int, int]], cells: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of bilinear samples, with zeros outside each map.

    values: [N, T, heads, D], the cells of all levels in a row. cells: [N, T, heads, levels, points, 2], where to
    sample, as x and y in each level's cells. weights: [N, T, heads, levels, points]. Returns [N, T, heads * D].
    """
    count, tokens, heads, _ = values.shape
    total = 0
    for level, (maps, (height, width)) in enumerate(zip(values.split([h * w for h, w in sizes], 1), sizes)):
        maps = maps.permute(0, 2, 3, 1).flatten(0, 1).unflatten(-1, (height, width))
        grid = (2 * cells[:, :, :, level] + 1) / cells.new_tensor([width, height]) - 1
        samples = F.grid_sample(maps.float(), grid.transpose(1, 2).flatten(0, 1), align_corners=False)
        total = total + (samples * weights[:, :, :, level].transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    return total.reshape(count, -1, tokens).transpose(1, 2).to(values.dtype)


class DeformableAttention(nn.Module):
    """Each cell reads a few learned places around itself on every level (Zhu et al., 2021)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.sampling_offsets = nn.Linear(width, heads * LEVELS * POINTS * 2)
        self.attention_weights = nn.Linear(width, heads * LEVELS * POINTS)
        self.value_proj = nn.Linear(width, width)
        self.output_proj = nn.Linear(width, width)

    def start(self) -> None:
        # Each head begins by looking along its own direction, one to four cells away.
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf, dim=-1)
        offsets = directions[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
        self.sampling_offsets.bias.copy_(offsets.expand(-1, LEVELS, -1, -1).flatten())
        self.sampling_offsets.weight.zero_()
        self.attention_weights.weight.zero_()

    def forward(self, tokens: Tensor, positions: Tensor, centres: Tensor, sizes: list[tuple[int, int]]) -> Tensor:
        queries = tokens + positions
        offsets = self.sampling_offsets(queries).unflatten(-1, (self.heads, LEVELS, POINTS, 2))
        weights = self.attention_weights(queries).unflatten(-1, (self.heads, -1)).float().softmax(-1)
        values = self.value_proj(tokens).unflatten(-1, (self.heads, -1))
        cells = centres[:, None, :, None] + offsets  # float32, whatever the model's dtype
        return self.output_proj(sample_levels(values, sizes, cells, weights.unflatten(-1, (LEVELS, POINTS))))


class DeformableLayer(nn.Module):
    def __init__(self, config: DGCMConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.attention = DeformableAttention(width, config.num_attention_heads)
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward = mlp(width, config.encoder_ffn_size, width)
        self.feed_forward_norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, positions: Tensor, centres: Tensor, sizes: list[tuple[int, int]]) -> Tensor:
        tokens = self.attention_norm(tokens + self.attention(tokens, positions, centres, sizes))
        return self.feed_forward_norm(tokens + self.feed_forward(tokens))


def cell_centres(sizes: list[tuple[int, int]], device: torch.device) -> Tensor:
    """[T, levels, 2]: where the centre of each cell of each level lies on every level, as x and y in its cells."""
    centres = []
    for height, width in sizes:
        rows, columns = ((torch.arange(length, device=device) + 0.5) / length for length in (height, width))
        centres.append(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1))
    return torch.cat(centres)[:, None] * torch.tensor([(w, h) for h, w in sizes], device=device) - 0.5


class PixelDecoder(nn.Module):
    """Four maps, fine to coarse, to the stride-4 map F_o^1 and three maps for the queries, coarse to fine."""

    def __init__(self, config: DGCMConfig, channels: list[int]) -> None:
        super().__init__()
        width = config.hidden_size
        groups = min(32, width // 8)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Conv2d(size, width, 1), nn.GroupNorm(groups, width)) for size in channels[:0:-1]
        )
        self.level_embedding = nn.Embedding(LEVELS, width)
        self.layers = nn.ModuleList(DeformableLayer(config) for _ in range(config.encoder_layers))
        self.lateral = nn.Sequential(nn.Conv2d(channels[0], width, 1, bias=False), nn.GroupNorm(groups, width))
        self.output = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.GroupNorm(groups, width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        levels = [project(level) for project, level in zip(self.projections, maps[:0:-1], strict=True)]
        sizes = [(level.shape[2], level.shape[3]) for level in levels]
        tokens = torch.cat([to_tokens(level) for level in levels], 1)
        positions = torch.cat(
            [sine_positions(level) + self.level_embedding.weight[i] for i, level in enumerate(levels)]
        )
        centres = cell_centres(sizes, tokens.device)
        for layer in self.layers:
            tokens = layer(tokens, positions, centres, sizes)
        parts = tokens.split([height * width for height, width in sizes], 1)
        levels = [to_maps(part, size) for part, size in zip(parts, sizes, strict=True)]
        return self.output(self.lateral(maps[0]) + resize(levels[-1], maps[0].shape[-2:])), levels
