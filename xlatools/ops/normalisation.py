"""Batch normalisation and its gradient."""

from __future__ import annotations

from collections.abc import Sequence

from xlatools.ops.attributes import integer, number
from xlatools.ops.base import Op, attribute, opcode
from xlatools.ops.errors import Error, normwise, of_algorithm
from xlatools.ops.platforms import Platform
from xlatools.ops.traits import Needs, Role, Rounding
from xlatools.shapes import Shape
from xlatools.values.arrays import in_double
from xlatools.values.deferred import Array, Value, np
from xlatools.values.domain import POSITIVE


class _BatchNorm(Op):
    epsilon: float = attribute(number)
    feature_index: int = attribute(integer)
    role = Role.ARITHMETIC
    rounding = Rounding.ALGORITHM

    def per_feature(self, x: Shape, *vectors: Shape) -> Shape:
        """Check the operands that have a value for each feature, and return their shape."""
        self.check_kind(x, ("float",))
        if not 0 <= self.feature_index < x.rank:
            message = f"{x} has no dimension {self.feature_index}"
            raise self.refusal("feature", message, f"use 0 to {x.rank - 1}", "feature_index")
        wanted = x.take([self.feature_index])
        for i, vector in enumerate(vectors, 1):
            self.check_is(vector, wanted, f"operand {i}", i)
        return wanted

    def features_last(self, x: Array) -> Array:
        return np.moveaxis(in_double(x), self.feature_index, -1)

    def restored(self, x: Array) -> Array:
        return np.moveaxis(x, -1, self.feature_index)

    def deviation(self, variance: Array) -> Array:
        return np.asarray(np.sqrt(in_double(variance) + float(np.float32(self.epsilon))))

    def operand_error(self, platform: Platform, x: Array, index: int) -> Array:
        """An error in the operand, which accounts for what cancels."""
        return np.asarray(np.abs(x) * of_algorithm(platform, self.operand_shapes[index].dtype, 1))

    def error(
        self, platform: Platform, operands: Sequence[Array], exact: Array, index: int
    ) -> Error:
        x = self.operand_shapes[0]
        terms = x.size / max(x.dims[self.feature_index], 1)
        relative = of_algorithm(platform, x.dtype, terms)
        if index == 0:
            others = [axis for axis in range(x.rank) if axis != self.feature_index]
            return Error(spread=normwise(exact, others, relative * self.cancellation(operands)))
        return Error(spread=(self.summed(operands, index) + np.abs(exact)) * relative)

    def cancellation(self, operands: Sequence[Array]) -> Array | float:
        """The error of the standard deviation, as a multiple of that of a sum."""
        return 1.0

    def summed(self, operands: Sequence[Array], index: int) -> Array:
        """For a result with a value for each feature: the size that its partial sums reach."""
        raise NotImplementedError

    def flops(self, x: Shape, *rest: Shape) -> int:
        return 4 * x.size


def _sum(x: Array) -> Array:
    return np.asarray(x.sum(axis=tuple(range(x.ndim - 1))))


def _mean(x: Array) -> Array:
    return np.asarray(_sum(x) / np.prod(x.shape[:-1]))


@opcode("batch-norm-inference")
class BatchNormInference(_BatchNorm):
    """Normalises each feature by a given mean and variance."""

    def infer(self, x: Shape, scale: Shape, offset: Shape, mean: Shape, variance: Shape) -> Shape:
        self.per_feature(x, scale, offset, mean, variance)
        return x

    def evaluate(
        self, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
    ) -> Array:
        normal = (self.features_last(x) - in_double(mean)) / self.deviation(variance)
        return self.restored(normal * in_double(scale) + in_double(offset))

    def demands(self) -> Needs:
        return [(4, POSITIVE)]


@opcode("batch-norm-training")
class BatchNormTraining(_BatchNorm):
    """Normalises each feature by its own mean and variance, and gives those too."""

    def infer(self, x: Shape, scale: Shape, offset: Shape) -> Shape:
        vector = self.per_feature(x, scale, offset)
        return Shape.tuple_of([x, vector, vector])

    def evaluate(self, x: Array, scale: Array, offset: Array) -> Value:
        mean = _mean(self.features_last(x))
        centred = self.features_last(x) - mean
        variance = _mean(centred**2)
        result = centred / self.deviation(variance) * in_double(scale) + in_double(offset)
        return self.restored(result), mean, variance

    def cancellation(self, operands: Sequence[Array]) -> Array:
        x = self.features_last(operands[0])
        ratios = 1 + _mean(x) ** 2 / self.deviation(_mean((x - _mean(x)) ** 2)) ** 2
        return self.restored(np.broadcast_to(ratios, x.shape))

    def summed(self, operands: Sequence[Array], index: int) -> Array:
        """XLA takes the squared mean from the mean square, so a variance errs as those do."""
        return _mean(np.abs(self.features_last(operands[0])) ** index)


@opcode("batch-norm-grad")
class BatchNormGrad(_BatchNorm):
    """The gradients of training with respect to the operand, the scale and the offset."""

    def infer(self, x: Shape, scale: Shape, mean: Shape, variance: Shape, gradient: Shape) -> Shape:
        vector = self.per_feature(x, scale, mean, variance)
        self.check_is(gradient, x, "the gradient", 4)
        return Shape.tuple_of([x, vector, vector])

    def evaluate(
        self, x: Array, scale: Array, mean: Array, variance: Array, gradient: Array
    ) -> Value:
        deviation, dy = self.deviation(variance), self.features_last(gradient)
        normal = (self.features_last(x) - in_double(mean)) / deviation
        dx = in_double(scale) / deviation * (dy - _mean(dy) - normal * _mean(dy * normal))
        return self.restored(dx), _sum(dy * normal), _sum(dy)

    def summed(self, operands: Sequence[Array], index: int) -> Array:
        return np.asarray(np.sqrt(_sum(self.features_last(operands[-1]) ** 2)))

    def demands(self) -> Needs:
        return [(3, POSITIVE)]
