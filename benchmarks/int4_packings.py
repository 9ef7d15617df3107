"""Has each library quantise, pack and dequantise a small layer, for the tests of `pack_int4`.

    python benchmarks/int4_packings.py tests/fixtures/int4-layers.npz
    pytest tests/runtime/test_int4.py

It needs PyTorch, transformers, compressed-tensors, autoawq, auto-gptq and gptqmodel, but no GPU.
Arrays are named `LAYER/TENSOR`. Each layer also has its `format` and its `dequantised` weight.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import torch

N, K = 32, 256


def part_of(name):
    """A module, without its packages' `__init__`: those import every supported model."""
    parts = name.split(".")
    for package in (".".join(parts[:count]) for count in range(1, len(parts))):
        if package not in sys.modules:
            sys.modules[package] = module_from_spec(find_spec(package))
    return import_module(name)


def random_layer(k=K):
    """Rows are off centre by different amounts, so that the zero points differ."""
    layer = torch.nn.Linear(k, N, bias=False).half()
    layer.weight.data = (0.02 * (torch.randn(N, k) + torch.rand(N, 1) * 2 - 1)).half()
    return layer


def auto_gptq(group, k=K, **options):
    solver = part_of("auto_gptq.quantization.gptq").GPTQ(layer := random_layer(k))
    solver.quantizer.configure(4, perchannel=True, sym=False)
    solver.add_batch(torch.randn(1, 4 * k, k) * torch.rand(k), None)
    with patch("torch.cuda.synchronize"):
        found = solver.fasterquant(group_size=group, **options)
    packed = part_of("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(4, group, k, N, False)
    packed.pack(layer, *found)
    return "gptq", packed.state_dict(), packed(torch.eye(k).half()).T


def gptqmodel(group, format, symmetric):
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import GPTQ, QuantizeConfig
    from gptqmodel.utils import model

    layer = random_layer()
    layer.weight.data[1::5].abs_()  # These rows' zero points are 0, which version 1 mangles.
    config = QuantizeConfig(bits=4, group_size=group, sym=symmetric, desc_act=False)
    solver = GPTQ(layer, config)
    solver.quantizer.configure(perchannel=True)
    solver.add_batch(torch.randn(1, 4 * K, K), None)
    layer.weight.data, scales, zeros, groups, *_ = solver.quantize()
    manner = {"bits": 4, "group_size": group, "sym": symmetric, "desc_act": False}
    packed = TorchLinear(**manner, in_features=K, out_features=N, bias=False)
    packed.pack_original(layer, scales, zeros, groups)
    if format == "gptq":
        model.convert_gptq_v2_to_v1_format_module(packed, config)
    saved = {name: tensor.clone() for name, tensor in packed.state_dict().items()}
    if format == "gptq":  # As it does when it loads one.
        model.convert_gptq_v1_to_v2_format_module(packed, 4, torch.int32)
    with torch.compiler.set_stance("force_eager"):
        packed.post_init()
        return format, saved, packed.dequantize_weight().T


def awq(group):
    sys.modules["awq.utils.calib_data"] = Mock()  # It downloads text to calibrate on.
    quantizer, layer = part_of("awq.quantize.quantizer").AwqQuantizer, random_layer()
    settings = SimpleNamespace(group_size=group, zero_point=True, w_bit=4)
    layer.weight.data, scales, zeros = quantizer.pseudo_quantize_tensor(settings, layer.weight.data)
    packed = part_of("awq.modules.linear.gemm").WQLinear_GEMM.from_linear(
        layer, 4, group, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
    )
    dequantise = part_of("awq.utils.packing_utils").dequantize_gemm
    weight = dequantise(packed.qweight, packed.qzeros, packed.scales, 4, group)
    return "awq", packed.state_dict(), weight.T


def compressed_tensors(group, symmetric):
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    strategy = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    arguments = QuantizationArgs(num_bits=4, symmetric=symmetric, **strategy)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    weight = random_layer().weight.data
    scale, zero = calculate_qparams(*weight.view(N, -1, group or K).aminmax(dim=2), arguments)
    tensors = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero}
    saved = Compressor.compress(tensors, scheme)
    return "compressed-tensors", saved, Compressor.decompress(saved, scheme)["weight"]


def layers():
    torch.manual_seed(0)
    return {
        "auto-gptq": auto_gptq(32),
        "auto-gptq-short-last-group": auto_gptq(128, k=192),
        "auto-gptq-static-groups": auto_gptq(64, actorder=True, static_groups=True),
        "auto-gptq-activation-order": auto_gptq(64, actorder=True),
        "gptqmodel-v1": gptqmodel(64, "gptq", symmetric=False),
        "gptqmodel-v1-symmetric": gptqmodel(128, "gptq", symmetric=True),
        "gptqmodel-v2": gptqmodel(128, "gptq_v2", symmetric=False),
        "autoawq": awq(64),
        "compressed-tensors": compressed_tensors(32, symmetric=False),
        "compressed-tensors-by-row": compressed_tensors(None, symmetric=True),
    }


if __name__ == "__main__":
    with torch.no_grad():
        arrays = {
            f"{layer}/{name}": np.asarray(array)
            for layer, (format, tensors, weight) in layers().items()
            for name, array in {**tensors, "format": format, "dequantised": weight}.items()
        }
    np.savez_compressed(sys.argv[1], **arrays)
