"""Tensor cores through `mma.sync` and `cp.async`, for Ampere and later."""

from functools import partial

from autotune import Config, Device, Family, Plan, Problem, require

from ...launch_rules import config_factory, require_powers_of_two, template_beside
from ..common.columns import pairs_gates
from ..common.lower_bounds import least_us, load_factor, tensor_flops
from ..common.multistage import plan_multistage, require_interleavable, stage_bytes
from ..common.norm_pass import after_norm_pass
from ..definition.operands import PTX_TYPES, accumulator_bytes, is_k_major, result_type

_PTX_TYPES = {**PTX_TYPES, "float64": "f64"}


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    block_m, block_n, block_k = config["block_m"], config["block_n"], config["block_k"]
    warp_m, warp_n, dtype = config["warp_m"], config["warp_n"], problem.dtype

    require(device.generation >= 80, "mma needs an Ampere or later GPU")
    require(dtype.name in _PTX_TYPES, f"mma does not take {dtype.name}")
    require(block_m % warp_m == block_n % warp_n == 0, "warp tiles must fill the block tile")
    warps = (block_m // warp_m) * (block_n // warp_n)
    require(warps <= 8, "a block has up to 8 warps")
    require(32 <= block_k * dtype.size <= 256, "a stage holds 32 to 256 bytes of each row")
    require_powers_of_two(block_m, block_n, block_k, warp_m, warp_n)
    require(min(warp_m, warp_n) >= 16, "a warp tile is at least 16 by 16")
    sums = warp_m * warp_n * (1 + pairs_gates(problem, config))
    require(
        sums * accumulator_bytes(problem) <= 64 * 64 * 4, "the accumulators would spill registers"
    )
    require(dtype.size > 1 or all(is_k_major(problem)), "8-bit operands must be laid out as nt")
    require(dtype.name != "float8_e4m3" or device.generation >= 89, "float8 needs Ada or later")

    staged_output = result_type(problem).size == 2 and not config["split_k"]
    constants = {
        "ptx_type": _PTX_TYPES[dtype.name],
        "step_k": 32 // dtype.size,
        "store_run": 2 if config["aligned"] else 1,
        "threads": warps * 32,
        "staged_output": staged_output,
        "shared": max(stage_bytes(problem, config), staged_output * block_m * block_n * 2),
    }
    planned = plan_multistage("matmul_mma", problem, config, device, constants)
    # Checked last, so that listing the space can skip both values after any other refusal.
    if config.get("interleave"):
        require(min(warp_m, warp_n) >= 32, "interleaving needs a warp tile of at least 32 by 32")
        require_interleavable(problem, config, warps * 32)
    return planned


def bound(problem: Problem, config: Config, device: Device) -> float:
    tile = config["block_m"], config["block_n"]
    # On Hopper only wgmma reaches the tensor cores' full rate, and it has no float64.
    flops = tensor_flops(problem) * (1 if problem.dtype.size == 8 else 0.7) * load_factor(config)
    return least_us(problem, device, tile, flops, split=bool(config["split_k"]))


SPACE = {
    "block_m": [16, 32, 64, 128, 256],
    "block_n": [16, 32, 64, 128, 256],
    "block_k": [16, 32, 64, 128],
    "warp_m": [16, 32, 64],
    "warp_n": [16, 32, 64],
    "stages": [2, 3, 4],
    "split_k": [0, 1, 2, 3],
    "aligned": [0, 1],
    "interleave": [0, 1],
}
_config = config_factory(SPACE, split_k=0, aligned=1, interleave=0)
_interleaved = config_factory(SPACE, warp_m=64, warp_n=64, split_k=0, aligned=1, interleave=1)

MMA = Family(
    name="mma",
    operation="matmul",
    template=template_beside(__file__),
    plan=partial(after_norm_pass, plan),
    space=SPACE,
    starts=[
        _interleaved(block_m=128, block_n=128, block_k=32, stages=4),
        _interleaved(block_m=128, block_n=128, block_k=64, stages=3),
        _interleaved(block_m=128, block_n=256, block_k=64, stages=3),
        _interleaved(block_m=256, block_n=128, block_k=32, stages=4),
        _interleaved(block_m=64, block_n=64, block_k=16, warp_m=32, warp_n=32, stages=3),
        _config(block_m=128, block_n=128, block_k=32, warp_m=64, warp_n=64, stages=3),
        _config(block_m=128, block_n=128, block_k=32, warp_m=64, warp_n=32, stages=3),
        _config(block_m=64, block_n=128, block_k=16, warp_m=64, warp_n=32, stages=3),
        _config(block_m=64, block_n=64, block_k=16, warp_m=32, warp_n=32, stages=3, split_k=3),
        _config(
            block_m=64, block_n=64, block_k=16, warp_m=32, warp_n=32, stages=3, split_k=3, aligned=0
        ),
        _config(block_m=64, block_n=128, block_k=32, warp_m=32, warp_n=32, stages=3),
        _config(block_m=64, block_n=64, block_k=16, warp_m=32, warp_n=32, stages=3),
        _config(block_m=32, block_n=64, block_k=32, warp_m=16, warp_n=16, stages=4),
        _config(block_m=16, block_n=16, block_k=32, warp_m=16, warp_n=16, stages=4),
        _config(block_m=128, block_n=64, block_k=64, warp_m=32, warp_n=32, stages=2),
        _config(block_m=64, block_n=64, block_k=64, warp_m=32, warp_n=32, stages=3),
        _config(block_m=32, block_n=32, block_k=64, warp_m=16, warp_n=16, stages=4),
        _config(block_m=16, block_n=32, block_k=128, warp_m=16, warp_n=16, stages=2),
        _config(block_m=128, block_n=16, block_k=16, warp_m=32, warp_n=16, stages=2),
        _config(block_m=256, block_n=16, block_k=32, warp_m=64, warp_n=16, stages=2),
        _config(block_m=16, block_n=128, block_k=32, warp_m=16, warp_n=32, stages=4, split_k=2),
        _config(block_m=16, block_n=128, block_k=16, warp_m=16, warp_n=32, stages=4, split_k=2),
        _config(block_m=64, block_n=64, block_k=64, warp_m=32, warp_n=32, stages=3, split_k=2),
        _config(block_m=64, block_n=64, block_k=32, warp_m=32, warp_n=32, stages=3, split_k=2),
        _config(block_m=128, block_n=128, block_k=16, warp_m=64, warp_n=32, stages=4, split_k=1),
        _config(block_m=128, block_n=128, block_k=16, warp_m=64, warp_n=32, stages=4, aligned=0),
        _config(block_m=64, block_n=64, block_k=32, warp_m=32, warp_n=16, stages=4, aligned=0),
        _config(block_m=64, block_n=64, block_k=16, warp_m=32, warp_n=32, stages=3, aligned=0),
    ],
    level=3,
    least_us=bound,
    fallbacks=[
        _config(block_m=128, block_n=64, block_k=32, warp_m=32, warp_n=32, stages=2),
        _config(block_m=64, block_n=64, block_k=16, warp_m=32, warp_n=32, stages=3, aligned=0),
    ],
    defaults={"interleave": 0},
)
