"""Audio encoders: one window of log-mel features in, one vector out."""

import torch
from torch import Tensor, nn
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from .layers import mlp


class VGGish(nn.Module):
    """VGGish (Hershey et al., 2017) as AVSBench uses it: final ReLU, no PCA. Names follow the published weights."""

    output_size = 128

    def __init__(self, channels: list[int], hidden_size: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        previous = 1
        for width, convolutions in zip(channels, (1, 1, 2, 2), strict=True):
            for _ in range(convolutions):
                layers += [nn.Conv2d(previous, width, 3, padding=1), nn.ReLU(inplace=True)]
                previous = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)
        self.embeddings = mlp(6 * 4 * previous, hidden_size, hidden_size, self.output_size)

    def forward(self, log_mel: Tensor) -> Tensor:
        """[N, 96 steps, 64 bands] to [N, 128]."""
        maps = self.features(log_mel[:, None])
        return self.embeddings(maps.permute(0, 2, 3, 1).flatten(1)).relu()


class PooledWhisper(nn.Module):
    """Whisper's encoder on a short window, as the mean and deviation over time of each layer.

    Early layers keep the timbre that the last one, made for speech, discards.
    """

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        self.whisper = WhisperEncoder._from_config(config)
        self.output_size = 2 * config.d_model * (config.encoder_layers + 1)

    def forward(self, log_mel: Tensor) -> Tensor:
        """[N, bands, 2 * max_source_positions steps] to [N, output_size]."""
        states = torch.cat(self.whisper(log_mel, output_hidden_states=True).hidden_states, -1).float()
        mean = states.mean(1, keepdim=True)
        deviation = ((states - mean).square().mean(1) + 1e-6).sqrt()
        return torch.cat([mean[:, 0], deviation.log()], -1).to(log_mel.dtype)
