"""autotune run examples/softcap.py 64x256x128 --epilogue bias+softcap"""

import numpy as np

import autotune as at

# Scales each column, and then bends large values towards +-cap, as some models do with logits.
SOFTCAP = at.Step(
    name="softcap",
    cuda="$cap * tanh(x * $sharpness / $cap)",
    numpy=lambda x, cap, sharpness: cap * np.tanh(x * sharpness / cap),
    coefficients=[at.Coefficient("cap", for_floats=30.0)],
    tensors=[at.StepTensor("sharpness", per="column", is_factor=True)],
    floats_only=True,
)
