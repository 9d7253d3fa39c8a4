"""A tensor's content in a few characters."""

import zlib

import torch


def digest(tensor: torch.Tensor) -> str:
    if tensor.is_meta or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"{tensor.dtype} {list(tensor.shape)}"  # no storage of its own to read
    dense = tensor.detach().cpu()
    dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
    content = dense.resolve_conj().reshape(-1).contiguous().view(torch.uint8).numpy() if dense.numel() else b""
    return f"{tensor.dtype} {list(tensor.shape)} {zlib.crc32(content)}"
