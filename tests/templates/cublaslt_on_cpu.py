"""What cuBLASLt's calls mean, in NumPy and on host memory, so that ours are tested without it."""

import ctypes

import numpy as np

from autotune import DTYPES

_TYPES = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16", 28: "float8_e4m3"}
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_TRANSA, _TRANSB, _EPILOGUE, _BIAS, _AUX, _AUX_LD, _A_SCALE, _B_SCALE = 3, 4, 7, 8, 11, 12, 17, 18
_WITH_RELU, _WITH_BIAS, _WITH_GELU, _WITH_AUX = 2, 4, 32, 128


def _value(argument):
    argument = getattr(argument, "_obj", argument)  # From `byref`.
    return getattr(argument, "value", argument)


def _view(address, data_type, rows, cols=1, pitch=0, items=1, stride=0):
    """Column-major."""
    dtype = np.dtype(DTYPES[_TYPES[data_type]].numpy)
    count = (items - 1) * stride + (cols - 1) * pitch + rows
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    strides = [step * dtype.itemsize for step in (stride, 1, pitch)]
    return np.ndarray((items, rows, cols), dtype, memory, strides=strides)


class CublasLtOnCpu:
    def __init__(self):
        self._objects = [None]

    def __call__(self, function, *arguments):
        values = list(map(_value, arguments))
        if function.endswith("Create"):
            arguments[0]._obj.value = len(self._objects)
            self._objects.append({"created": values[1:]})
        elif function.endswith("SetAttribute"):
            self._objects[values[0]][values[1]] = values[2]
        elif function == "MatmulAlgoGetHeuristic":
            arguments[-1]._obj.value = 1
        else:
            self._matmul(self._objects[values[1]], values[2], values[7], values[3:7] + values[8:12])

    def _matrix(self, address, handle):
        layout = self._objects[handle]
        batch = layout.get(_BATCH_COUNT, 1), layout.get(_BATCH_STRIDE, 0)
        return _view(address, *layout["created"], *batch)

    def _matmul(self, described, alpha, beta, operands):
        a, b, c, d = map(self._matrix, operands[::2], operands[1::2])
        a, b = a.mT if described[_TRANSA] else a, b.mT if described[_TRANSB] else b
        x, flags = alpha * a.astype(float) @ b.astype(float), described[_EPILOGUE]
        for scale in described.keys() & {_A_SCALE, _B_SCALE}:
            x *= _view(described[scale], 0, 1)
        if beta:
            x += beta * c.astype(float)
        data_type, rows, cols, _ = self._objects[operands[-1]]["created"]
        if flags & _WITH_BIAS:
            is_bfloat16 = a.itemsize == 1 and d.itemsize == 4
            x += _view(described[_BIAS], 14 if is_bfloat16 else data_type, rows).astype(float)
        if flags & _WITH_AUX:
            _view(described[_AUX], data_type, rows, cols, described[_AUX_LD])[:] = x
        if flags & _WITH_GELU:
            x *= (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
        d[:] = np.maximum(x, 0) if flags & _WITH_RELU else x
