"""A five-point average of a 2-D field: autotune run examples/stencil.py 1000x1000"""

import autotune as at


def tensors(problem: at.Problem) -> list[at.Tensor]:
    rows, cols = problem.shape
    with_halo = at.Tensor("u", (rows + 2, cols + 2), problem.dtype)
    return [with_halo, at.Tensor("out", (rows, cols), problem.dtype, "out")]


STENCIL = at.Operation(
    name="stencil",
    dims=("rows", "cols"),
    dtypes=("float32", "float64"),
    tensors=tensors,
    reference=lambda p, u: {
        "out": (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 5
    },
    tolerance=lambda p: at.Tolerance(absolute=32 * 2.0**-p.dtype.precision),
)


def plan(problem: at.Problem, config: at.Config, device: at.Device) -> at.Plan:
    rows, cols = problem.shape
    block = (config["width"], config["height"])
    grid = (at.cdiv(cols, block[0]), at.cdiv(rows, block[1] * config["strip"]))
    at.require(block[0] * block[1] <= 1024, "a block has at most 1024 threads")
    at.require(grid[1] <= 65535, "a grid is at most 65535 blocks high")
    launch = at.Launch("stencil", grid, block, ("u", "out", rows, cols))
    return at.Plan([launch], constants={"real": problem.dtype.ctype})


SPACE = {"width": [32, 64, 128, 256], "height": [1, 2, 4, 8], "strip": [1, 2, 4, 8]}
STRIPS = at.Family("strips", "stencil", "stencil.cu.j2", plan, SPACE, any_shape=True)
