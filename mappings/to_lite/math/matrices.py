"""Matrix products, determinants and Fourier transforms."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import COMPLEX64, FLOAT32, INT32, is_integer
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.control_flow.if_and_loop import outer_symbols
from graphferry.ir.ops.linalg.matrix_steps import diagonal
from graphferry.ir.ops.nn.windows import sizes_of
from graphferry.ir.passes.matching import permutation, sole_producer
from graphferry.ir.passes.rewriter import Replacement, rewrite
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import dft_along_given_axis
from graphferry.mappings.to_lite.calls import BuiltinCall, builtin, builtin_like, call, ints
from graphferry.mappings.to_lite.kernels import KERNELS
from graphferry.mappings.to_lite.quantized.weights import is_stored
from graphferry.mappings.to_lite.registry import restatement, to_lite

_SEARCHES = ("NonMaxSuppression", "NonZero", "Unique")


def _is_layer(x: Value, w: Value) -> bool:
    return w.rank == 2 and x.rank > 1 and x.dtype == FLOAT32 and is_stored(w) and all(w.shape)


def _untransposed(x: Value) -> tuple[Value, bool]:
    transpose = sole_producer(x, "Transpose")
    swaps = transpose is not None and permutation(transpose) == [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return (transpose.input(0), True) if transpose and swaps else (x, False)


@to_lite("MatMul")
def product(x: Value, y: Value) -> BuiltinCall | None:
    if min(x.rank, y.rank) < 2 or _is_layer(x, y) or x.shape[-1] == 0:
        return None
    right, is_transposed = _untransposed(y)
    return call("BATCH_MATMUL", x, right, adj_y=is_transposed)


def _dense(b: Builder, x: Value, rows: Value, bias: Value | None, like: Value) -> Value:
    return builtin_like(b, "FULLY_CONNECTED", [x, rows, bias], like, keep_num_dims=x.rank > 2)


@restatement("MatMul")
def product_otherwise(b: Builder, x: Value, y: Value, *, node: Node) -> Value | None:
    if x.rank == 1:
        return b.Squeeze(b.Unsqueeze(x, [0]) @ y, [-2 if y.rank > 1 else -1])
    if y.rank == 1:
        return b.Squeeze(x @ b.Unsqueeze(y, [1]), [-1])
    if is_integer(x.dtype) or x.shape[-1] == 0:
        return b.ReduceSum(b.Unsqueeze(x, [-1]) * b.Unsqueeze(y, [-3]), [-2], keepdims=0)
    if _is_layer(x, y):
        return _dense(b, x, b.Transpose(y, perm=[1, 0]), None, node.output)
    return batches_merged(b, x, y) if node.output.rank > KERNELS["BATCH_MATMUL"].highest_rank else None


def batches_merged(b: Builder, x: Value, y: Value) -> Value:
    batch = b.Shape(x, end=-2)
    if x.shape[:-2] != y.shape[:-2]:
        x, y = (b.Expand(each, [b.Shape(other, end=-2), 1, 1]) for each, other in ((x, y), (y, x)))
        batch = b.Shape(x, end=-2)
    left, right = (b.reshape(each, [b.ReduceProd(batch), *sizes_of(b, each)[-2:]]) for each in (x, y))
    return b.reshape(left @ right, [batch, b.dim(x, -2), b.dim(y, -1)])


@restatement("Gemm")
def dense_layer(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    node: Node,
) -> Value | None:
    if alpha != 1 or transA or not _is_layer(x, w):
        return None
    if bias is not None and (beta != 1 or bias.shape != node.output.shape[1:] or not is_stored(bias)):
        return None
    return _dense(b, x, w if transB else b.Transpose(w, perm=[1, 0]), bias, node.output)


@restatement("Det")
def determinant(b: Builder, x: Value) -> Value:
    factors, rows = b.many("Lu", x, outputs=2)
    positions = b.arange(b.dim(x, -1))
    is_inverted = (b.Unsqueeze(rows, [-1]) > b.Unsqueeze(rows, [-2])) & (b.Unsqueeze(positions, [1]) < positions)
    swaps = b.ReduceSum(b.cast(is_inverted, INT32), [-2, -1], keepdims=0)
    return b.ReduceProd(diagonal(b, factors), [-2, -1], keepdims=0) * b.cast(1 - b.Mod(swaps, 2) * 2, x.dtype)


@restatement("DFT")
def fourier_transform(
    b: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int
) -> Value | None:
    """The kernel takes real signals whose length is a power of two. The others are multiplied by matrices."""
    if axis is not None and axis.tensor is None:
        return dft_along_given_axis(b, x, length, axis, inverse, onesided)
    at = -2 if axis is None else axis.require_constant("the axis").item()
    count = x.shape[at] if length is None else (length.ints() or [0])[0]
    if inverse or not onesided or x.shape[-1] != 1 or not isinstance(count, int) or count < 2 or count & (count - 1):
        return None
    rows = b.Unsqueeze(b.Squeeze(b.move_axis(x, at, -2), [-1]), [-2])
    shape = [*rows.shape[:-1], count // 2 + 1]
    spectrum = builtin(b, "RFFT2D", [rows, ints([1, count])], COMPLEX64, shape)
    return b.move_axis(b.Squeeze(builtin(b, "BITCAST", [spectrum], FLOAT32, [*shape, 2]), [-3]), -2, at)


def skip_empty_products(graph: Graph) -> None:
    """XNNPACK's BATCH_MATMUL fails on no elements. A size that the data decides, as of boxes found, is often 0."""
    given, products = outer_symbols(graph.inputs), set()
    searched: set[Value] = set()
    for node in graph.walk():
        found = [x for x in node.inputs if x in searched]
        if found or node.op in _SEARCHES:
            searched.update(node.outputs, *(part.captures for part in node.subgraphs))
        if node.op in ("Gemm", "MatMul") and outer_symbols(found) - given:
            products.add(node)

    def skip(b: Builder, node: Node) -> Replacement:
        x, y = (node.input(0), node.input(1)) if node in products else (None, None)
        if x is None or y is None or min(len(each.maybe_shape or ()) for each in (x, y)) < 2 or _is_layer(x, y):
            return None

        if node.op == "Gemm":
            results = b.decompose(node.op, node.operands, node.attrs, 1)
            products.update(new for new in b.created or () if new.op == "MatMul")
            return results

        def zeros() -> list[Value]:
            return [
                b.full([b.Shape(x, end=-1), 1], 0, x.dtype) + b.full([b.Shape(y, end=-2), 1, b.dim(y, -1)], 0, x.dtype)
            ]

        return b.if_(b.Min(b.Size(x), b.Size(y)) > 0, lambda: [x @ y], zeros)

    if products:
        rewrite(graph, "skip empty products", skip)
