"""For each kind of node in a blob: the operators that it is written for, and what the runtime calls it."""

from typing import NamedTuple


class Kind(NamedTuple):
    op_names: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
    elementwise: bool = False


def _each(op_name: str, *events: str) -> Kind:
    return Kind((op_name,), events, elementwise=True)


ACTIVATIONS = ("relu", "hardtanh", "clamp")
BATCH_NORMS = ("_native_batch_norm_legit_no_training", "native_batch_norm")
COPIES = ("clone", "_clone_dim_order", "_to_copy", "_to_dim_order_copy")
QUANTIZERS = ("quantize_per_tensor", "quantize_per_token", "quantize_affine")
DEQUANTIZERS = ("dequantize_per_tensor", "dequantize_per_token", "dequantize_affine")
RESHAPES = ("view_copy", "squeeze_copy", "unsqueeze_copy")
MATRIX_PRODUCTS = ("addmm", "mm")
_RESHAPE_EVENTS = ("Static Reshape", "Static Expand Dims", "Fuse Dims", "Split Dims", "Copy")

KINDS = {
    "Abs": _each("abs", "Abs"),
    "Add": _each("add", "Add"),
    "ApproxGelu": _each("gelu", "ApproxGELU"),
    "Ceiling": _each("ceil", "Ceiling"),
    "Clamp": Kind(ACTIVATIONS, ("Clamp",), elementwise=True),
    "Convert": Kind((*QUANTIZERS, *DEQUANTIZERS, *COPIES), ("Convert",), elementwise=True),
    "Cos": _each("cos", "Cosine"),
    "Div": _each("div", "Divide"),
    "ELU": _each("elu", "ELU"),
    "Exp": _each("exp", "Exp"),
    "Floor": _each("floor", "Floor"),
    "Gelu": _each("gelu", "GELU", "ApproxGELU"),
    "Hardswish": _each("hardswish", "HardSwish"),
    "LeakyReLU": _each("leaky_relu", "LeakyReLU"),
    "Log": _each("log", "Log"),
    "Maximum": _each("maximum", "Maximum", "Clamp"),
    "Minimum": _each("minimum", "Minimum", "Clamp"),
    "Multiply": _each("mul", "Multiply", "Square"),
    "Negate": _each("neg", "Negate"),
    "PReLU": _each("prelu", "PReLU"),
    "ReciprocalSquareRoot": _each("rsqrt", "Reciprocal Square Root"),
    "Sigmoid": _each("sigmoid", "Sigmoid"),
    "Sin": _each("sin", "Sine"),
    "Square": _each("pow", "Square"),
    "SquareRoot": _each("sqrt", "Square Root"),
    "Subtract": _each("sub", "Subtract"),
    "Tanh": _each("tanh", "TanH"),
    "BatchMatrixMultiply": Kind(("bmm",), ("Batch Matrix Multiply",)),
    "FullyConnected": Kind(("linear", *MATRIX_PRODUCTS), ("Fully Connected", "Dynamic Fully Connected")),
    "Conv2d": Kind(("convolution", *BATCH_NORMS), ("Convolution", "Fully Connected")),
    "DepthwiseConv2d": Kind(("convolution", *BATCH_NORMS), ("Convolution",)),
    "ConvTranspose2d": Kind(("convolution",), ("Deconvolution",)),
    "ArgMaxPooling2d": Kind(("max",), ("ArgMax Pooling",)),
    "AvgPooling2d": Kind(("avg_pool2d",), ("Average Pooling",)),
    "GlobalAvgPooling2d": Kind(("mean",), ("Mean", "Mean Squared", "Global Average Pooling")),
    "MaxPooling2d": Kind(("max_pool2d", "max_pool2d_with_indices", "amax"), ("Max Pooling",)),
    "ScaledDotProductAttention": Kind(("scaled_dot_product_attention",), ("Scaled Dot-Product Attention",)),
    "Softmax": Kind(("_softmax",), ("Softmax",)),
    "Copy": Kind(COPIES, ("Copy",)),
    "StaticConstantPad": Kind(("constant_pad_nd",), ("Constant Pad",)),
    "StaticReshape": Kind(RESHAPES, _RESHAPE_EVENTS),
    "StaticResizeBilinear2D": Kind(("upsample_bilinear2d",), ("Resize Bilinear",)),
    "StaticSlice": Kind(("slice_copy",), ("Slice",)),
    "StaticTranspose": Kind(("permute_copy", *COPIES), ("Transpose",)),
    **{f"Concatenate{count}": Kind(("cat",), ("Copy", "Concatenate")) for count in range(2, 6)},
}


def kind_of(name: str) -> Kind:
    """A kind that a later ExecuTorch adds is known by its handle and its place alone."""
    return KINDS.get(name, Kind())
