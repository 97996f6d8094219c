"""Small random-weight models with the real architecture."""

import torch
from transformers import Dinov2Config, WhisperConfig

from modeling_dgcm import DGCMConfig, DGCMModel, DGCMProcessor
from modeling_dgcm.configuration_dgcm import timm_backbone


def tiny_config(**overrides):
    settings = {
        "backbone_config": timm_backbone("test_resnet"),
        "vggish_channels": (4, 8, 8, 8),
        "vggish_hidden_size": 32,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "encoder_layers": 1,
        "encoder_ffn_size": 32,
        "decoder_layers": 3,
        "decoder_ffn_size": 32,
        "num_queries": 6,
        "audio_mlp_size": 32,
        "train_num_points": 64,
    }
    return DGCMConfig(**settings | overrides)


def tiny_dinov2():
    return Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56, out_indices=[1, 2])


def tiny_whisper(**overrides):
    sizes = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_layers": 1, "decoder_layers": 1}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    return WhisperConfig(**sizes | heads | {"max_source_positions": 100} | overrides)


def starter_like():
    """Overrides for a model shaped like the starter."""
    return {
        "backbone_config": tiny_dinov2(),
        "whisper_config": tiny_whisper(),
        "freeze_backbone": True,
        "use_depth": False,
        "probe_size": 16,
        "pyramid_sizes": (8, 16, 16, 16),
    }


def tiny_model(**overrides):
    torch.manual_seed(0)
    return DGCMModel(tiny_config(**overrides)).eval()


def tiny_processor(config, **settings):
    return DGCMProcessor.for_model(config, **{"image_size": 64} | settings)
