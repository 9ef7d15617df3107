"""Living within `ulimit -v`, which counts addresses that are only reserved."""

import resource

# A problem has up to a hundred fences, which then take a tenth of the limit.
_FENCES = 1024
_GPU_PAGE = 2**21


def address_limit() -> int | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def share_of_limit(parts: int) -> int | None:
    """One of so many parts, as a power of two that is a whole number of any device's pages."""
    limit = address_limit()
    return limit and 1 << max(limit // parts, _GPU_PAGE).bit_length() - 1


def fence_bytes(widest: int) -> int:
    """How many addresses to leave unmapped on each side of a region."""
    return min(widest, share_of_limit(_FENCES) or widest)


def limit_note() -> str:
    """The end of a message about a failure that the limit may have caused."""
    limit = address_limit()
    return f"; ulimit -v allows only {limit / 2**30:.1f} GiB of addresses" if limit else ""
