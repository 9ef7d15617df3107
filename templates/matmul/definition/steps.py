"""The steps that may be fused into a matmul. To add one, write its record and list it in `STEPS`.

Every family, both references, the tolerance, the runtime and the C++ header then take it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.core.step import Coefficient, Step, StepTensor

ROWWISE = Step(
    name="rowwise",
    cuda="x *= $a_scale * $b_scale;",
    numpy=lambda x, a_scale, b_scale: x * (a_scale * b_scale),
    tensors=[
        StepTensor("a_scale", per="row", is_factor=True),
        StepTensor("b_scale", is_factor=True),
    ],
    floats_only=True,
)
"""float8's two scales are vectors: see `is_scaled`."""

ALPHA = Step(
    name="alpha",
    cuda="x *= $alpha;",
    numpy=lambda x, alpha: x * alpha,
    coefficients=[Coefficient("alpha", for_floats=1.5, for_integers=3)],
    gain=1.5,
)

ROW_SCALE = Step(
    name="row_scale",
    cuda="x *= $row_scale;",
    numpy=lambda x, row_scale: x * row_scale,
    tensors=[StepTensor("row_scale", per="row", is_factor=True)],
    floats_only=True,
)

COLUMN_SCALE = Step(
    name="column_scale",
    cuda="x *= $column_scale;",
    numpy=lambda x, column_scale: x * column_scale,
    tensors=[StepTensor("column_scale", is_factor=True)],
    floats_only=True,
)

BETA = Step(
    name="beta",
    cuda="x += $beta * $old;",
    numpy=lambda x, beta, old: x + beta * old,
    coefficients=[Coefficient("beta", for_floats=-0.75, for_integers=-5)],
    reads_output_if="beta",
)

BIAS = Step(
    name="bias", cuda="x += $bias;", numpy=lambda x, bias: x + bias, tensors=[StepTensor("bias")]
)

PRE_ACTIVATION = Step(
    name="pre_activation",
    cuda="",
    numpy=lambda x: x,
    tensors=[StepTensor("pre_activation", per="element", is_output=True)],
)

RELU = Step(
    name="relu",
    cuda="if (Signed(x) < 0) x = 0;",
    numpy=lambda x: np.maximum(x, 0),
    is_activation=True,
)

GELU = Step(
    name="gelu",
    cuda="x = gelu(x);",
    numpy=lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    functions="""
        // The tanh form, x (1 + tanh u) / 2, as x / (1 + exp -2u): that does not cancel for x < 0.
        template <typename T>
        __device__ inline T gelu(T x) {
          const T exponent = x * (T(-1.5957691216057308) + x * x * T(-0.07135481627260025));
          if constexpr (sizeof(T) == 8)
            return x / (1 + exp(exponent));
          else
            return __fdividef(x, 1 + __expf(exponent));
        }""",
    reference_cuda="x *= (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;",
    floats_only=True,
    is_activation=True,
    slack_ulps=512,
)

GELU_ERF = Step(
    name="gelu_erf",
    cuda="x *= normal_cdf(x);",
    numpy=lambda x: x * np.vectorize(math.erfc, [float])(-x / 2**0.5) / 2,
    functions="""
        // In float, the tail is 2 to the power of a polynomial, a minimax fit that is within 5e-8.
        // That takes half of erf's instructions, and far fewer registers.
        template <typename T>
        __device__ inline T normal_cdf(T x) {
          if constexpr (sizeof(T) == 8) {
            return erfc(x * -0.7071067811865476) / 2;
          } else {
            const float t = fabsf(x);
            float tail = t * -2.3349266e-6f + 3.3737564e-5f;
            tail = ((tail * t - 1.612927e-4f) * t - 1.9170609e-4f) * t + 7.1268682e-3f;
            tail = (((tail * t - 0.052533615f) * t - 0.45919827f) * t - 1.151106f) * t - 1;
        #ifdef __CUDA_ARCH__
            asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
        #else
            tail = exp2f(tail);
        #endif
            return fabsf(float(x > 0) - tail);  // A choice would run out of predicates.
          }
        }""",
    reference_cuda="x *= erfc(-x / sqrt(2.0)) / 2;",
    floats_only=True,
    is_activation=True,
    gain=1.13,  # Its steepest slope.
    slack_ulps=512,
)

SILU = Step(
    name="silu",
    cuda="x = silu(x);",
    numpy=lambda x: x * np.exp(-np.logaddexp(0, -x)),
    functions="""
        template <typename T>
        __device__ inline T silu(T x) {
          if constexpr (sizeof(T) == 8)
            return x / (1 + exp(-x));
          else
            return __fdividef(x, 1 + __expf(-x));
        }""",
    reference_cuda="x *= (1 + tanh(x / 2)) / 2;",
    floats_only=True,
    is_activation=True,
    gain=1.1,  # Its steepest slope.
    slack_ulps=512,
)


def _gated(name: str, activation: Step) -> Step:
    return replace(
        activation,
        name=name,
        cuda=f"{activation.cuda}\nx *= $up;",
        numpy=lambda x, up: activation.numpy(x) * up,
        reference_cuda=f"{activation.reference_cuda}\nx *= $up;",
        is_gated=True,
    )


SWIGLU, GEGLU = _gated("swiglu", SILU), _gated("geglu", GELU)

RESIDUAL = Step(
    name="residual",
    cuda="x += $residual;",
    numpy=lambda x, residual: x + residual,
    tensors=[StepTensor("residual", per="element")],
)

FLOAT32_OUTPUT = Step(name="float32_output", cuda="", numpy=lambda x: x, floats_only=True)
"""It only leaves out the rounding to 16 bits: see `result_type`."""

STEPS = (
    (ROWWISE,),
    (ALPHA,),
    (ROW_SCALE,),
    (COLUMN_SCALE,),
    (BETA,),
    (BIAS,),
    (PRE_ACTIVATION,),
    (RELU, GELU, GELU_ERF, SILU, SWIGLU, GEGLU),
    (RESIDUAL,),
    (FLOAT32_OUTPUT,),
)
"""In the order that they are applied. An epilogue has at most one from each group."""


def step_groups(user_steps: Sequence[Step]) -> list[tuple[Step, ...]]:
    """A user's activation or gate is one more alternative. Their other steps follow it."""
    activations = [step for step in user_steps if step.is_activation or step.is_gated]
    others = [(step,) for step in user_steps if step not in activations]
    at = next(at for at, group in enumerate(STEPS) if RELU in group)
    return [*STEPS[:at], (*STEPS[at], *activations), *others, *STEPS[at + 1 :]]
