"""Weights of 4 bits, in the one layout that every kernel reads."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Int4Weight:
    packed: Any
    scale: Any
    zero_point: Any = None
    version: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.packed.shape[0], self.packed.shape[1] * 8

    @property
    def group_size(self) -> int:
        return int(self.shape[1] // self.scale.shape[0])


def pack_int4(tensors: Any, format: str) -> Int4Weight:
    raise NotImplementedError
