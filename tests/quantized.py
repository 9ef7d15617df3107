"""Quantised operands and what they stand for, written from their definitions alone."""

import torch

from autotune import Int4Weight

BF16, FLOAT8 = torch.bfloat16, torch.float8_e4m3fn


def scale_like(x, *shape):
    """They differ enough that a neighbour's would show."""
    return 2 ** (4 * torch.rand(shape, device=x.device) - 2)


def dequantized(values, scale):
    if scale.dim() < values.dim():
        return values.double() * scale[..., None]
    for axis in range(values.dim()):
        if scale.shape[axis] not in (1, size := values.shape[axis]):
            scale = scale.repeat_interleave(128, axis).narrow(axis, 0, size)
    return values.double() * scale


def int4_weight(n, k, group, has_zero_points, dtype, device):
    """With its values in float64."""
    numbers = torch.randint(16, (n, k), device=device)
    scale = (scale_like(numbers, k // group, n) / 32).to(dtype)
    zero = torch.randint(17, scale.shape, device=device, dtype=torch.int8)
    zero = zero if has_zero_points else torch.full_like(zero, 8)
    order = [[8 * (i % 4) + 2 * word + i // 4 for i in range(8)] for word in range(4)]
    nibbles = numbers.view(n, -1, 32)[..., torch.tensor(order)]
    packed = (nibbles << 4 * torch.arange(8, device=device)).sum(-1).view(n, -1).int()
    zeros, scales = (x.T.repeat_interleave(group, 1) for x in (zero, scale))
    values = ((numbers - zeros) * scales.double()).to(dtype).double()
    return Int4Weight(packed, scale, zero if has_zero_points else None), values


def by_expert(x, weight, ends):
    """The products of the rows up to the last end, in float64."""
    runs = zip(weight, [0, *ends], ends, strict=False)
    return torch.cat([x[start:end].double() @ own.double().T for own, start, end in runs])


def assert_near(got, wanted, share=1e-2):
    """Each element within this share of itself and of a typical one."""
    typical = wanted.square().mean().sqrt().nan_to_num().item()
    torch.testing.assert_close(got.double(), wanted.double(), rtol=share, atol=share * typical)
