"""float32 arithmetic on bfloat16 weights, for CPUs without bfloat16 instructions.

The weights stay in the checkpoint's format, at half the memory of float32, and the results are
those of float32. For few tokens, BLAS spends most of its time repacking the weights, so a kernel
that reads them directly is used instead.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

MAX_KERNEL_TOKENS = 48
"""With more tokens, BLAS is faster than the kernel."""
TILE_ROW_COUNT = 512
MIN_WEIGHTS_PER_THREAD = 1 << 19

_threads = ThreadPoolExecutor(thread_name_prefix="herdlab-matmul")


class Bfloat16Linear(torch.nn.Module):
    """Replaces `linear`, whose weight is bfloat16 and has a multiple of 4 rows."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self._bits = linear.weight.detach().contiguous().view(torch.uint16).numpy()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).float().contiguous()
        multiply = self._multiply_by_tiles if len(rows) > MAX_KERNEL_TOKENS else self._run_kernel
        outputs = multiply(rows).reshape(*inputs.shape[:-1], len(self.weight))
        return outputs if self.bias is None else outputs + self.bias

    def _multiply_by_tiles(self, rows: torch.Tensor) -> torch.Tensor:
        outputs = torch.empty(len(rows), len(self.weight))
        buffer = torch.empty(TILE_ROW_COUNT, rows.shape[1])
        tiles = self.weight.split(TILE_ROW_COUNT)
        for tile, columns in zip(tiles, outputs.split(TILE_ROW_COUNT, dim=1), strict=True):
            torch.mm(rows, buffer[: len(tile)].copy_(tile).T, out=columns)
        return outputs

    def _run_kernel(self, rows: torch.Tensor) -> torch.Tensor:
        outputs = torch.empty(len(rows), len(self.weight))
        arrays = rows.numpy(), self._bits, outputs.numpy()
        thread_count = min(torch.get_num_threads(), 1 + self._bits.size // MIN_WEIGHTS_PER_THREAD)
        bounds = [len(self._bits) // 4 * i // thread_count * 4 for i in range(thread_count + 1)]
        first_range, *other_ranges = pairwise(bounds)
        futures = [_threads.submit(_multiply, *arrays, *row_range) for row_range in other_ranges]
        _multiply(*arrays, *first_range)
        for future in futures:
            future.result()
        return outputs


def convert_to_float32_arithmetic(model: torch.nn.Module) -> None:
    """Convert `model` in place. Its bfloat16 linear and embedding weights keep their format."""
    retained_ids = set()
    for name, module in list(model.named_modules()):
        if getattr(getattr(module, "weight", None), "dtype", None) != torch.bfloat16:
            continue
        if type(module) is torch.nn.Linear and module.out_features % 4 == 0:
            model.set_submodule(name, Bfloat16Linear(module))
            retained_ids.add((name, "weight"))
        elif type(module) is torch.nn.Embedding:
            module.register_forward_hook(lambda module, inputs, outputs: outputs.float())
            retained_ids.add((name, "weight"))
    for name, module in model.named_modules():
        for key, parameter in list(module.named_parameters(recurse=False)):
            if (name, key) not in retained_ids and parameter.is_floating_point():
                setattr(module, key, torch.nn.Parameter(parameter.float()))
    model.requires_grad_(False)


@numba.njit(inline="always")
def _to_float32(bits: np.uint16) -> Any:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _multiply(
    inputs: NDArray[np.float32],
    weights: NDArray[np.uint16],
    outputs: NDArray[np.float32],
    start: int,
    stop: int,
) -> None:
    """Set `outputs[:, start:stop]` to `inputs @ weights[start:stop].T`.

    A block of 3 tokens by 4 weight rows keeps its 12 sums in the 16 vector registers of AVX2.
    """
    token_count, width = inputs.shape
    for row in range(start, stop, 4):
        w0, w1, w2, w3 = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        blocked_count = token_count - (token_count % 3 == 1)
        for token in range(0, blocked_count, 3):
            last = min(token + 2, token_count - 1)
            x, y, z = inputs[token], inputs[token + 1], inputs[last]
            x0 = x1 = x2 = x3 = y0 = y1 = y2 = y3 = z0 = z1 = z2 = z3 = np.float32(0)
            for k in range(width):
                w = _to_float32(w0[k])
                x0, y0, z0 = x0 + x[k] * w, y0 + y[k] * w, z0 + z[k] * w
                w = _to_float32(w1[k])
                x1, y1, z1 = x1 + x[k] * w, y1 + y[k] * w, z1 + z[k] * w
                w = _to_float32(w2[k])
                x2, y2, z2 = x2 + x[k] * w, y2 + y[k] * w, z2 + z[k] * w
                w = _to_float32(w3[k])
                x3, y3, z3 = x3 + x[k] * w, y3 + y[k] * w, z3 + z[k] * w
            _store_sums(outputs, token, row, (x0, x1, x2, x3))
            _store_sums(outputs, token + 1, row, (y0, y1, y2, y3))
            _store_sums(outputs, last, row, (z0, z1, z2, z3))
        if blocked_count < token_count:
            x = inputs[blocked_count]
            x0 = x1 = x2 = x3 = np.float32(0)
            for k in range(width):
                x0, x1 = x0 + x[k] * _to_float32(w0[k]), x1 + x[k] * _to_float32(w1[k])
                x2, x3 = x2 + x[k] * _to_float32(w2[k]), x3 + x[k] * _to_float32(w3[k])
            _store_sums(outputs, blocked_count, row, (x0, x1, x2, x3))


@numba.njit(inline="always")
def _store_sums(outputs: NDArray[np.float32], token: int, row: int, sums: Any) -> None:
    for offset in range(4):
        outputs[token, row + offset] = sums[offset]
