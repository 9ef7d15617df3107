"""Element by element, for any shape and alignment."""

from autotune import Config, Device, Family, Plan, Problem

from ..launch_rules import template_beside
from .teams import plan_teams


def plan(problem: Problem, config: Config, device: Device) -> Plan:
    return plan_teams("quantize_plain", problem, config, device)


_USUAL = {"per_thread": 8, "threads": 256}

PLAIN = Family(
    name="plain",
    operation="quantize",
    template=template_beside(__file__),
    plan=plan,
    space={"per_thread": [4, 8, 16], "threads": [64, 256]},
    starts=[_USUAL],
    fallbacks=[_USUAL],
)
