"""The fastest form of a network for the device that it is on."""

import copy
from typing import TypeVar

import torch
from torch import nn

from .errors import InputError, first_line

Network = TypeVar("Network", bound=nn.Module)


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device if it works, or without a name the best one."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"Device {str(name)!r} cannot be used: {first_line(error)}") from error


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def for_inference(network: Network) -> Network:
    """A frozen, channels-last copy in its device's fastest dtype."""
    fast = copy.deepcopy(network).eval().requires_grad_(False)
    dtype = fastest_dtype(next(fast.parameters()).device)
    return fast.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
