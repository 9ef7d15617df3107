"""The sum of a vector: autotune run examples/reduction.py 1000000"""

import autotune as at

SUM = at.Operation(
    name="sum",
    dims=("n",),
    dtypes=("float32",),
    tensors=lambda p: [at.Tensor("x", p.shape, p.dtype), at.Tensor("total", (1,), p.dtype, "out")],
    reference=lambda p, x: {"total": x.sum()},
    tolerance=lambda p: at.Tolerance.of_sum(p.dtype, terms=p.shape[0]),
)


def plan(problem: at.Problem, config: at.Config, device: at.Device) -> at.Plan:
    (n,) = problem.shape
    at.require(config["block"] % 32 == 0, "a block is made of whole warps")
    grid = (at.cdiv(n, config["block"] * config["items"]),)
    # Blocks add to the total, so it starts at zero; that step is timed too.
    return at.Plan(
        [at.Memset("total"), at.Launch("sum", grid, (config["block"],), ("x", "total", n))]
    )


SHUFFLE = at.Family(
    name="shuffle",
    operation="sum",
    template="reduction.cu.j2",
    plan=plan,
    space={"block": [64, 128, 256, 512, 1024], "items": [1, 4, 16, 64]},
    any_shape=True,
)
