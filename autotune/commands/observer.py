"""How a command tells whoever is watching what it is doing."""

import warnings

from autotune.core.problem import Problem
from autotune.core.trial import Trial


class Observer:
    """This one serves the Python API: it is silent, but for notices."""

    def notice(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def explain(self, text: str) -> None: ...

    def started(self, problem: Problem) -> None: ...

    def measured(self, trial: Trial) -> None: ...

    def advanced(self, fraction: float, best_us: float | None) -> None: ...
