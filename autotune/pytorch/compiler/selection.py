"""Which sites are taken: those that are measured, or safely estimated, to be faster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from autotune.core.device import Device
from autotune.core.errors import AutotuneError
from autotune.core.problem import Problem
from autotune.core.symbolic import evaluate
from autotune.pytorch import gain
from autotune.pytorch.compiler.inductor import example_of
from autotune.pytorch.compiler.nodes import is_static, static, value_of
from autotune.pytorch.compiler.site import Site
from autotune.pytorch.compiler.sites import Choices
from autotune.runtime.kernel_cache import shared_cache

# What the host spends on a launch from Inductor's code: a matmul's, and any other kernel's.
_MATMUL_CALL_US, _KERNEL_CALL_US = 17.0, 10.0
# And on ours. With dynamic sizes, it looks at each tensor to find its launch.
_OUR_CALL_US, _DYNAMIC_CALL_US, _DYNAMIC_TENSOR_US = 20.0, 24.0, 2.0
_MOST_HOST_SHARE = 0.01
"""Of the products' time on the GPU: what the host may get to do beyond PyTorch's calls."""
_HIDES_THE_HOST_US = 100.0
"""Where products take this long on average, the host runs ahead of the GPU."""
_OTHER_ROWS, _MOST_LOSS = (16, 256, 4096), 1.03
"""A fused site of dynamic size has no way back, so it may not lose at these sizes either."""


@dataclass(frozen=True)
class Verdict:
    site: Site
    problem: Problem | None = None
    comparison: gain.Comparison | None = None
    reason: str = ""
    """Why it is left to PyTorch. It is taken if there is none."""

    @property
    def saved_us(self) -> float:
        found = self.comparison
        return found.peer_us - found.time_us if found and not self.reason else 0.0


def select_sites(
    found: Sequence[Choices], device_of: Callable[[Site], Device], has_graphs: bool
) -> list[Verdict]:
    """`device_of` raises, with the reason, for a site that is not on a GPU that we can reach."""
    verdicts = [verdict for choices in found for verdict in _best_of(choices, device_of)]
    return verdicts if has_graphs else _within_the_hosts_time(verdicts)


def _best_of(choices: Choices, device_of: Callable[[Site], Device]) -> list[Verdict]:
    """The most fused one that is taken whole, or else the one that saves most."""
    judged = []
    for sites in choices:
        judged.append([_judge(site, device_of) for site in sites])
        if not any(verdict.reason for verdict in judged[-1]):
            return judged[-1]
    return max(judged, key=lambda verdicts: sum(verdict.saved_us for verdict in verdicts))


def _judge(site: Site, device_of: Callable[[Site], Device]) -> Verdict:
    shapes = [value_of(operand).shape for operand in (site.first.left, site.first.right)]
    left, right = ([example_of(size) or 0 for size in shape] for shape in shapes)
    if site.refusal or not all(left + right):
        return Verdict(site, reason=site.refusal or "it is empty, or its size depends on the data")
    problem = None
    try:
        problem = site.problem(left, right)
        device = device_of(site)
        comparison = _compare(site, problem, device)
    except AutotuneError as error:
        return Verdict(site, problem, reason=str(error))
    if comparison is None:
        return Verdict(site, problem, reason=f"not tuned on {device.name}, and no safe estimate")
    if not comparison.wins:
        return Verdict(site, problem, comparison, "PyTorch's kernel is about as fast, or faster")
    if static(shapes[0][-2]) is None and not site.has_way_back:
        for rows in _OTHER_ROWS:
            other = _compare(site, replace(problem, shape=(rows, *problem.shape[1:])), device)
            if other is None or other.time_us > _MOST_LOSS * other.peer_us:
                reason = f"its size is dynamic, and it may lose with {rows} rows"
                return Verdict(site, problem, comparison, reason)
    return Verdict(site, problem, comparison)


def _compare(site: Site, problem: Problem, device: Device) -> gain.Comparison | None:
    found = gain.compare(shared_cache(problem.op, None), device, problem)
    if found and site.residual and site.feeds_norm:
        # Inductor adds inside the norm's kernel, which then has the sum to write too.
        m, n, _ = problem.shape
        written = gain.pass_us(device, evaluate(m * n, {}) * site.first.dtype.itemsize)
        return found._replace(peer_us=found.peer_us + written)
    return found


def _within_the_hosts_time(verdicts: list[Verdict]) -> list[Verdict]:
    """Without CUDA graphs the host may set the pace, so it must get hardly more to do in all."""
    taken = [verdict for verdict in verdicts if not verdict.reason]
    on_gpu_us = sum(verdict.comparison.time_us for verdict in verdicts if verdict.comparison)
    if not taken or on_gpu_us >= _HIDES_THE_HOST_US * len(verdicts):
        return verdicts
    has_static_sizes = is_static(taken[0].site.first.node.graph)
    added = {verdict.site: _more_host_us(verdict, has_static_sizes) for verdict in taken}
    spare_us, left = _MOST_HOST_SHARE * on_gpu_us, set()
    for verdict in sorted(taken, key=lambda each: (added[each.site] > 0, -each.saved_us)):
        if added[verdict.site] > spare_us:
            left.add(verdict.site)
        else:
            spare_us -= added[verdict.site]
    reason = "without CUDA graphs, its call would cost the host more than PyTorch's"
    return [replace(v, reason=reason) if v.site in left else v for v in verdicts]


def _more_host_us(verdict: Verdict, has_static_sizes: bool) -> float:
    site, launches = verdict.site, verdict.comparison.launches if verdict.comparison else 1
    kernels = sum(map(bool, (site.norm, site.activation, site.is_widened)))
    theirs = len({p.node for p in site.products}) * _MATMUL_CALL_US + kernels * _KERNEL_CALL_US
    others = [site.x, site.norm, site.residual, site.row_scale, site.first.offsets]
    others += [site.first.scales, *(each for p in site.products for each in (p.bias, p.scales))]
    tensors = len(site.products) + sum(map(bool, others))
    ours = _OUR_CALL_US if has_static_sizes else _DYNAMIC_CALL_US + tensors * _DYNAMIC_TENSOR_US
    return ours + (launches - 1) * gain.FURTHER_LAUNCH_US - theirs
