"""Keeps two stations, of one run or of several, from timing on one card."""

import socket

from autotune.core.errors import AutotuneError
from autotune.core.trial import digest


def card_name(device: str, seat: str) -> str:
    """The same whatever CUDA_VISIBLE_DEVICES calls the card. Each seat has its own CPU device."""
    if device == "cpu":
        return seat
    from cuda.bindings import driver as cu

    from autotune.device.gpu.driver import DriverError, checked

    # This form tells a card's MIG instances apart. CUDA 13 gave it the plain name.
    read_uuid = getattr(cu, "cuDeviceGetUuid_v2", cu.cuDeviceGetUuid)
    try:
        checked(cu.cuInit(0))
        card = checked(cu.cuDeviceGet(int(device.removeprefix("cuda:"))))
        return bytes(checked(read_uuid(card)).bytes).hex()
    except DriverError as error:
        raise AutotuneError(f"cannot open {device} ({error})") from None


def claim_card(name: str) -> socket.socket | None:
    """The card is ours until the claim is closed or this process ends. None if it is taken.

    The claim is a name in Linux's abstract socket namespace, on which nothing listens. A lock file
    would not be seen from a Slurm job with a /tmp of its own.
    """
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0autotune-card-{digest(name)}")
    except OSError:
        claim.close()
        return None
    return claim
