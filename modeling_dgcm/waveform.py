"""Sound in any usual form to what the feature extractor takes: mono float32 at 16 kHz."""

from typing import Any

import numpy as np
import soxr
import torch

from .errors import InputError

SAMPLING_RATE = 16000


def _mix(channels: np.ndarray) -> np.ndarray:
    """The mean of the channels, as on AVSBench, but without dead ones, and with any that is wired backwards flipped."""
    channels = channels.astype(np.float32, copy=False)
    products = channels @ channels.T
    energies = products.diagonal()
    loudest = energies.argmax()
    signs = np.where(products[loudest] < -0.9 * np.sqrt(energies) * np.sqrt(energies[loudest]), -1, 1)
    weights = signs * ~(energies < 1e-4 * energies[loudest])
    return (weights / np.abs(weights).sum()).astype(np.float32) @ channels


def to_mono_16k(waveform: Any, sampling_rate: float) -> np.ndarray:
    """From [samples], or 2-D with channels on the shorter axis; floats in -1..1, or integer PCM."""
    if isinstance(waveform, torch.Tensor):
        waveform = waveform.detach().cpu()
        waveform = waveform.float() if waveform.is_floating_point() else waveform
    samples = np.asarray(waveform)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu" or samples.dtype == np.int64:
        raise InputError(
            "audio must be [samples] or [channels, samples] of floats or 8- to 32-bit PCM, "
            f"not {samples.dtype} of shape {samples.shape}."
        )
    if not sampling_rate or not 0 < sampling_rate < np.inf:
        raise InputError(f"sampling_rate must be the audio's samples a second, not {sampling_rate!r}.")
    if not samples.size:
        return np.zeros(0, np.float32)
    if samples.dtype.kind != "f":
        samples = samples / 2.0 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    if samples.ndim == 2:
        samples = _mix(samples.T if samples.shape[1] < samples.shape[0] else samples)
    samples = samples.astype(np.float32, copy=False)
    if not np.isfinite(samples).all():
        raise InputError("audio holds NaN or infinite samples.")
    return samples if sampling_rate == SAMPLING_RATE else soxr.resample(samples, sampling_rate, SAMPLING_RATE)
