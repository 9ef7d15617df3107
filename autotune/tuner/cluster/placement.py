"""Where a run is to tune. Every command imports this, so it loads no Dask."""

import re
from dataclasses import dataclass
from importlib.util import find_spec

from autotune.core.errors import AutotuneError

DEFAULT_WAIT_SECONDS = 30.0


@dataclass(frozen=True)
class Placement:
    device: str
    """One device, or several with commas between them. On a cluster, as each worker sees them."""
    scheduler: str | None = None
    wait: float = DEFAULT_WAIT_SECONDS
    """Seconds to wait for the scheduler, and for a worker whenever there is none."""

    @property
    def uses_dask(self) -> bool:
        return self.scheduler is not None or "," in self.device

    @property
    def devices(self) -> list[str]:
        names = [name.strip().lower() for name in self.device.split(",")]
        return ["cuda:0" if name == "cuda" else name for name in names]

    def local_device(self) -> str | None:
        """One of this machine's devices that will tune, if any will. Refuses a bad placement."""
        if not self.uses_dask:
            return self.device
        listed = ",".join(self.devices)
        gpu = r"cuda:(0|[1-9][0-9]{0,3})"
        if not re.fullmatch(rf"auto|cpu(,cpu)*|{gpu}(,{gpu})*", listed):
            raise AutotuneError(
                f"bad device {self.device!r}: give auto, or a list as cuda:0,cuda:1 or cpu,cpu"
            )
        if "cuda" in listed and len(set(self.devices)) < len(self.devices):
            raise AutotuneError(f"bad device {self.device!r}: it names one card twice")
        if self.scheduler is not None and not re.fullmatch(r"\S+:[0-9]{1,5}", self.scheduler):
            raise AutotuneError(f"bad scheduler {self.scheduler!r}: give tcp://HOST:PORT")
        if not 0 < self.wait <= 10**6:
            raise AutotuneError(f"wait must be above 0 and at most 1,000,000, not {self.wait}")
        if not find_spec("distributed"):
            raise AutotuneError(
                "several devices and --scheduler need Dask, the extra `cluster`: "
                "pip install distributed"
            )
        return None if self.scheduler else self.devices[0]
