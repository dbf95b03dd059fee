"""Selects the device and number format of an embedded model, and its memory limit."""

import os
from typing import Any

import psutil
import torch
import transformers

from herdlab.core.errors import InputError
from herdlab.core.formatting import to_single_line
from herdlab.llm.embedded.bfloat16_linear import convert_to_float32_arithmetic

DEVICE_VARIABLE = "HERDLAB_DEVICE"
MAX_CPU_CACHE_BYTES = 3 << 30
"""A container can have far less memory than the machine reports."""


def select_device() -> str:
    """Return `HERDLAB_DEVICE` if set, or else the first available of cuda, mps and cpu."""
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    available = [*(name for name, is_available in availability.items() if is_available), "cpu"]
    if (device := os.getenv(DEVICE_VARIABLE) or available[0]) not in available:
        raise InputError(
            f"{DEVICE_VARIABLE} is {to_single_line(device, 40)!r}, which is not available",
            hint=f"unset it, or set it to {' or '.join(available)}",
        )
    return device


def load_weights(name: str, device: str) -> Any:
    has_bfloat16 = device != "cpu" or _has_cpu_bfloat16()
    # The name may come from a run file, so the model must not be allowed to execute code.
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        name,
        dtype=torch.bfloat16 if has_bfloat16 else "auto",
        trust_remote_code=False,
        use_safetensors=True,
    )
    if not has_bfloat16:
        convert_to_float32_arithmetic(model)
    return model.to(device)


def compute_cache_limit(device: str, weight_bytes: int) -> int:
    """Return the bytes that a batch's keys and values may occupy.

    Derived from total memory: free memory varies, and would change the batches of a resumed run.
    """
    if device == "cuda":
        return int(torch.cuda.get_device_properties().total_memory - weight_bytes) // 4
    if device == "mps":
        return int(torch.mps.recommended_max_memory() - weight_bytes) // 4
    return min(int(psutil.virtual_memory().total - weight_bytes) // 4, MAX_CPU_CACHE_BYTES)


def _has_cpu_bfloat16() -> bool:
    """Return whether oneDNN has bfloat16 instructions here. Without them, float32 is faster."""
    features = map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16"))
    return bool(torch.backends.mkldnn.is_available()) and any(features)
