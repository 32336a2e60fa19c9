"""`convolution`, with strides, padding, dilations, reversal and groups."""

from __future__ import annotations

import re
from math import prod
from typing import NamedTuple

from xlatools.ops import attributes
from xlatools.ops.attributes import WindowDimension, integer, one_of
from xlatools.ops.base import attribute, opcode
from xlatools.ops.numerics.taps import by_position, by_tap, touched
from xlatools.ops.products import Product
from xlatools.shapes import Shape
from xlatools.text import counted
from xlatools.values.deferred import Array, np


class Labels(NamedTuple):
    """Where the dimensions are: (b, spatial..., f), (spatial..., i, o) and (b, spatial..., f)."""

    input: tuple[int, ...]
    kernel: tuple[int, ...]
    output: tuple[int, ...]

    @staticmethod
    def parse(text: str) -> Labels:
        parts = re.split(r"_|->", text)
        spatial = "0123456789"[: max(len(parts[0]) - 2, 0)]
        orders = (f"b{spatial}f", f"{spatial}io", f"b{spatial}f")
        if not re.fullmatch(r"\w+_\w+->\w+", text) or list(map(sorted, parts)) != list(
            map(sorted, orders)
        ):
            raise ValueError(
                "labels such as b01f_01io->b01f, each with the same spatial dimensions"
            )
        return Labels(*(tuple(map(p.index, order)) for p, order in zip(parts, orders, strict=True)))

    def __str__(self) -> str:
        spatial = "0123456789"[: len(self.input) - 2]
        orders = (f"b{spatial}f", f"{spatial}io", f"b{spatial}f")
        parts = [
            "".join(order[axes.index(i)] for i in range(len(axes)))
            for axes, order in zip(self, orders, strict=True)
        ]
        return "{}_{}->{}".format(*parts)


@opcode("convolution")
class Convolution(Product):
    """Slides the kernel over the input, and sums the products over window and features."""

    dim_labels: Labels = attribute(Labels.parse)
    window: tuple[WindowDimension, ...] = attribute(attributes.window, ())
    feature_group_count: int = attribute(integer, 1)
    batch_group_count: int = attribute(integer, 1)
    convolution_kind: str = attribute(one_of("unset", "fprop", "dgrad", "wgrad"), "unset")
    takes_dynamic = True

    @property
    def reversed_axes(self) -> tuple[int, ...]:
        """The kernel's dimensions whose `reverse` the GPU compiler has folded into the kind."""
        return self.dim_labels.kernel[:-2] if self.convolution_kind == "dgrad" else ()

    def infer(self, x: Shape, kernel: Shape, *rest: Shape) -> Shape:
        x, kernel = self.dense_shapes(x, kernel, *rest)
        labels, dtype = self.dim_labels, self.result_type(x, kernel)
        rank = len(labels.input)
        for i, operand in enumerate((x, kernel)):
            if operand.rank != rank:
                message = f"dim_labels names {rank} dimensions, but {operand} has {operand.rank}"
                self.fault("rank", message, "give each dimension one label", i)
        if len(self.window) != rank - 2:
            message = f"the window has {counted(len(self.window), 'dimension')}, but dim_labels has {rank - 2}"
            self.fault(
                "window",
                message,
                "give window={size=...} an entry for each spatial dimension",
                "window",
            )
        for key in ("feature_group_count", "batch_group_count"):
            if getattr(self, key) < 1:
                self.fault("groups", f"{key} cannot be {getattr(self, key)}", "use 1 or more", key)
        self.stop_on_faults()
        batch, *lengths, features = x.take(labels.input).dims
        *sizes, inputs, outputs = kernel.take(labels.kernel).dims
        if sizes != [d.size for d in self.window]:
            wanted = "x".join(map(str, sizes))
            self.fault(
                "window",
                f"the window's size is not the kernel's, {wanted}",
                f"write size={wanted}",
                "window",
            )
        self.check_groups(batch, features, inputs, outputs)
        positions = [d.positions(n) for d, n in zip(self.window, lengths, strict=True)]
        dims = (batch // self.batch_group_count, *positions, outputs)
        result = Shape(dtype, dims, (*x.take(labels.input).dynamic[:-1], False))
        return result.take([labels.output.index(axis) for axis in range(rank)])

    def result_axis(self, operand: int, axis: int) -> int | None:
        x, kernel, y = self.dim_labels
        return {(0, x[0]): y[0], (1, kernel[-1]): y[-1]}.get((operand, axis))

    def check_groups(self, batch: int, features: int, inputs: int, outputs: int) -> None:
        by_feature, by_batch = self.feature_group_count, self.batch_group_count
        if by_feature > 1 and by_batch > 1:
            message = "features and batches cannot both be grouped"
            self.fault("groups", message, "set one of the counts to 1", "batch_group_count")
        if features != inputs * by_feature:
            message = (
                f"the input has {counted(features, 'feature')}, but the kernel takes "
                f"{inputs} in each of {counted(by_feature, 'group')}"
            )
            self.fault(
                "features",
                message,
                "the kernel's i times feature_group_count must be the input's f",
                1,
            )
        for count, key, size, what in (
            (by_feature, "feature_group_count", outputs, "output features"),
            (by_batch, "batch_group_count", outputs, "output features"),
            (by_batch, "batch_group_count", batch, "batch elements"),
        ):
            if size % count:
                self.fault(
                    "groups",
                    f"{size} {what} do not split into {count} groups",
                    "use a divisor",
                    key,
                )

    def multiplied(self, x: Array, kernel: Array) -> Array:
        labels, window = self.dim_labels, self.window
        kernel = np.flip(kernel, self.reversed_axes)
        x, kernel = x.transpose(labels.input), kernel.transpose(labels.kernel)
        if self.feature_group_count == 1:  # the features may be dynamic in just one of them
            features = min(x.shape[-1], kernel.shape[-2])
            x, kernel = x[..., :features], kernel[..., :features, :]
        x, kernel = self.factors(x, kernel, prod(kernel.shape[:-1]))
        kernel = np.flip(kernel, tuple(axis for axis, d in enumerate(window) if d.reversed))
        (batch, *lengths, _), (*sizes, inputs, outputs) = x.shape, kernel.shape
        groups = self.feature_group_count * self.batch_group_count
        batch //= self.batch_group_count
        if x.shape[-1] != inputs * self.feature_group_count or x.shape[0] % self.batch_group_count:
            raise self.unsupported("the reference cannot convolve over dynamic features or groups")
        # Bring both to a leading group dimension: (group, batch, spatial..., feature).
        if self.batch_group_count > 1:
            x = x.reshape(groups, batch, *lengths, inputs)
        else:
            x = np.moveaxis(x.reshape(batch, *lengths, groups, inputs), -2, 0)
        width = outputs // groups
        kernel = np.moveaxis(kernel.reshape(*sizes, inputs, groups, width), -2, 0)
        positions = [d.positions(n) for d, n in zip(window, lengths, strict=True)]
        sums = np.zeros((groups, batch, *positions, width), x.dtype)
        if sums.size and x.size:
            self.accumulate(sums, x, np.ascontiguousarray(kernel))
        result = np.moveaxis(self.total(sums), 0, -2).reshape(batch, *positions, outputs)
        return result.transpose(np.argsort(labels.output))

    def accumulate(self, sums: Array, x: Array, kernel: Array) -> None:
        """One matrix product for each place in the window, or for each output if they are fewer."""
        groups, batch, *lengths, inputs = x.shape
        width, every = sums.shape[-1], slice(None)
        if prod(kernel.shape[1:-2]) <= prod(sums.shape[2:-1]):
            for tap, target, source in by_tap(self.window, lengths):
                patch = x[every, every, *source]
                products = patch.reshape(groups, -1, inputs) @ kernel[every, *tap]
                sums[every, every, *target] += products.reshape(*patch.shape[:-1], width)
        else:
            for at, taps, source in by_position(self.window, lengths):
                patch = x[every, every, *source].reshape(groups, batch, -1)
                sums[every, every, *at] = patch @ kernel[every, *taps].reshape(groups, -1, width)

    def flops(self, x: Shape, kernel: Shape, *rest: Shape) -> int:
        batch, *lengths, _ = x.take(self.dim_labels.input).dims
        *_, inputs, outputs = kernel.take(self.dim_labels.kernel).dims
        pairs = prod(map(touched, self.window, lengths))
        return 2 * batch // self.batch_group_count * pairs * inputs * outputs
