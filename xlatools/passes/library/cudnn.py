"""cuDNN's convolutions. The backward ones carry the window and the labels of the forward one."""

from xlatools.builder import Builder, Node
from xlatools.ops import attributes
from xlatools.ops.attributes import WindowDimension, window_text
from xlatools.ops.convolution import Labels
from xlatools.passes.library.activations import activated, scaled
from xlatools.passes.library.call import Call, library
from xlatools.shapes import DType, Shape


class _Forward:
    """The forward convolution that a call belongs to."""

    def __init__(self, call: Call) -> None:
        text = call.instruction.attributes
        self.window = attributes.window(text.get("window", "{}"))
        self.labels = Labels.parse(text["dim_labels"])
        self.groups = int(text.get("feature_group_count", "1"))
        self.config = call.config.get("cudnn_conv_backend_config", call.config)
        self.result = call.results[0]
        self.wide = DType.F64 if self.result.dtype is DType.F64 else DType.F32
        self.precision = text.get("operand_precision")
        if text.get("batch_group_count", "1") != "1" or self.config.get("reordered_int8_nchw_vect"):
            raise call.refusal("its batches are grouped, or its filter is reordered")
        if not self.result.dtype.is_float:
            raise call.refusal(f"how it rounds to {self.result.dtype} is not known")

    def convolve(
        self,
        b: Builder,
        x: Node,
        y: Node,
        labels: Labels,
        window: tuple[WindowDimension, ...],
        **groups: int,
    ) -> Node:
        x, y = b.convert(x, self.wide), b.convert(y, self.wide)
        options = {
            "window": window_text(window),
            "dim_labels": labels,
            "operand_precision": self.precision,
        }
        return scaled(
            b,
            b.op("convolution", x, y, shape=None, **options, **groups),
            self.config.get("conv_result_scale", 1),
        )


@library(r"__cudnn\$conv(BiasActivation)?Forward")
def forward(b: Builder, call: Call) -> list[Node]:
    """A scaled `convolution`; then a scaled side input, a bias for each feature and an activation."""
    f, (x, kernel, *extras) = _Forward(call), call.operands
    total = f.convolve(b, x, kernel, f.labels, f.window, feature_group_count=f.groups)
    if "Bias" in call.target:
        bias, *side = (b.convert(extra, f.wide) for extra in extras)
        if side:
            total = b.op("add", total, scaled(b, side[0], f.config.get("side_input_scale", 0)))
        total = b.op("add", total, b.broadcast(bias, total.shape.dims, f.labels.output[-1:]))
        mode = f.config.get("activation_mode", "kNone")
        name = {"0": "none", "2": "relu"}.get(str(mode), str(mode).removeprefix("k").lower())
        total = activated(b, total, name, f.config.get("leakyrelu_alpha", 0))
    return [b.convert(total, f.result.dtype)]


@library(r"__cudnn\$convBackwardInput")
def backward_input(b: Builder, call: Call) -> list[Node]:
    """The gradient of a convolution with respect to its input."""
    f, (gradient, kernel) = _Forward(call), call.operands
    window = []
    for d, length, positions in _spatial(f, f.result, gradient.shape):
        reach = (d.size - 1) * d.dilation
        high = length + d.low - (positions - 1) * d.stride - 1
        window.append(
            WindowDimension(d.size, 1, reach - d.low, high, d.stride, d.dilation, not d.reversed)
        )
    # Input and output features change roles, within each group.
    kernel = b.transpose(kernel, f.labels.kernel)
    *sizes, inputs, outputs = kernel.shape.dims
    kernel, n = b.reshape(kernel, [*sizes, inputs, f.groups, outputs // f.groups]), len(sizes)
    kernel = b.transpose(kernel, [*range(n), n + 2, n + 1, n])
    kernel = b.reshape(kernel, [*sizes, outputs // f.groups, f.groups * inputs])
    labels = Labels(f.labels.output, tuple(range(n + 2)), f.labels.input)
    total = f.convolve(b, gradient, kernel, labels, tuple(window), feature_group_count=f.groups)
    return [b.convert(total, f.result.dtype)]


@library(r"__cudnn\$convBackwardFilter")
def backward_filter(b: Builder, call: Call) -> list[Node]:
    """The gradient of a convolution with respect to its kernel."""
    f, (x, gradient) = _Forward(call), call.operands
    window = []
    for d, length, positions in _spatial(f, x.shape, gradient.shape):
        high = (positions - 1) * d.stride + (d.size - 1) * d.dilation + 1 - length - d.low
        window.append(WindowDimension(positions, d.dilation, d.low, high, 1, d.stride))
    # The batch is summed over, so it takes the place of the features.
    (batch, *spatial, feature), (g_batch, *g_spatial, g_feature) = f.labels.input, f.labels.output
    *taps, inputs, outputs = f.labels.kernel
    labels = Labels(
        (feature, *spatial, batch), (*g_spatial, g_batch, g_feature), (inputs, *taps, outputs)
    )
    total = f.convolve(b, x, gradient, labels, tuple(window), batch_group_count=f.groups)
    if flipped := [axis for axis, d in zip(taps, f.window, strict=True) if d.reversed]:
        total = b.op("reverse", total, dimensions=flipped)
    return [b.convert(total, f.result.dtype)]


def _spatial(f: _Forward, x: Shape, y: Shape) -> list[tuple[WindowDimension, int, int]]:
    """For each spatial dimension: the window, and the forward input's and output's lengths."""
    if any(d.base_dilation != 1 for d in f.window):
        raise ValueError("cuDNN does not dilate its input")
    lengths = x.take(f.labels.input[1:-1]).dims, y.take(f.labels.output[1:-1]).dims
    return list(zip(f.window, *lengths, strict=True))
