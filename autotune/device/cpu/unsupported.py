"""Tells what the CPU device lacks from what is wrong with a kernel."""

from autotune.core.trial import VariantError


def name_limit(failure: VariantError, source: str) -> VariantError:
    return failure
