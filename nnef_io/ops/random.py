"""Random numbers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnef_io.ir.graph import Value
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.types import F32, Shape, TensorType
from nnef_io.ops.elementwise import cast, log
from nnef_io.ops.layout import squeeze, unsqueeze
from nnef_io.ops.reduction import arg_reduce
from nnef_io.weights.tensors import Array, DType


@dataclass(frozen=True)
class Random(Op):
    """Draw from a `uniform` distribution, whose `parameters` are its bounds, or from a `normal`
    one, whose `parameters` are its mean and standard deviation.
    """

    distribution: str
    parameters: tuple[float, float]
    shape: Shape
    dtype: DType
    seed: int | None = None
    foldable = False
    traits = Trait.RANDOM

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        draw = getattr(np.random.default_rng(self.seed), self.distribution)
        return np.asarray(draw(*self.parameters, self.shape))


def multinomial(logits: Value, samples: int, seed: int | None = None) -> Value:
    """Sample class indices from each row of `logits`, by the argmax after adding Gumbel noise."""
    rows, classes = logits.shape
    noise = logits.builder.apply(Random("uniform", (0, 1), (rows, samples, classes), F32, seed))
    return squeeze(arg_reduce("max", unsqueeze(cast(logits, F32), 1) - log(-log(noise)), 2), 2)
