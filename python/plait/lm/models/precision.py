"""Mixed precision: which products take bfloat16 inputs.

A part casts its input to the pass's `dtype` once. Projections then keep that type, so that both
factors of the backward pass's products have it too. All else is computed in float32.
"""

from collections.abc import Callable
from typing import Any

import plait.core as mx

# A product of fewer rows is memory-bound, so bfloat16 arithmetic would not speed it up.
_MIN_ROWS = 32


def product_dtype(weights: mx.Dtype, rows: int) -> mx.Dtype:
    """The input dtype for a product of `rows` rows. `weights` is that of the weights or scales."""
    if weights == mx.bfloat16 and rows >= _MIN_ROWS and mx._has_fast_bfloat16_products():
        return mx.bfloat16
    return activation_dtype(weights)


def activation_dtype(weights: mx.Dtype) -> mx.Dtype:
    return mx.float64 if weights == mx.float64 else mx.float32


def project(layer: Callable[..., mx.array], x: mx.array, *routing: Any) -> mx.array:
    """`layer(x, *routing)` in the type of `x`, which a float32 adapter or bias would widen."""
    return layer(x, *routing).astype(x.dtype)
