"""Diagonals and bands of matrices.

A band is packed as one row for each diagonal, the highest first. `align` says at which end of its row a short
diagonal lies, for those above the main one and those below.
"""

from collections.abc import Callable
from typing import NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import InvalidModel
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.arrays.shapes import zero
from graphferry.mappings.from_tf.registry import from_tf


class Band(NamedTuple):
    low: Value
    high: Value
    align: str
    packed_rank: int  # 1 for a single diagonal, else 2

    def width(self, b: Builder, rows: Value, columns: Value) -> Value:
        """The length of the longest diagonal."""
        return b.Min(rows + b.Min(self.high, 0), columns - b.Max(self.low, 0))

    def indent(self, b: Builder, diagonal: Value, rows: Value, columns: Value) -> Value:
        """How much padding comes before a diagonal in its row."""
        slack = self.width(b, rows, columns) - b.Min(rows + b.Min(diagonal, 0), columns - b.Max(diagonal, 0))
        above, below = (int(side == "RIGHT") for side in self.align.split("_"))
        return slack * b.Where(diagonal > 0, above, below)


def _on_band(b: Builder, k: Value | None, align: str, build: Callable[[Band], Value], packed_rank: int = 0) -> Value:
    """Unless the caller knows the `packed_rank`, two diagonals that come at run time decide it then."""
    offsets = b.vector([0 if k is None else k])
    known = offsets.ints()
    if known is not None and (len(known) not in (1, 2) or known[0] > known[-1]):
        raise InvalidModel(f"k is {known}, which is no range of diagonals")
    low, high = b.Gather(offsets, 0), b.Gather(offsets, -1)
    if packed_rank or offsets.shape == (1,):
        return build(Band(low, high, align, packed_rank or 1))
    single, several = Band(low, high, align, 1), Band(low, high, align, 2)
    return b.if_(b.Equal(low, high), lambda: [build(single)], lambda: [build(several)])[0]


def _grid(b: Builder, rows: Value, columns: Value) -> tuple[Value, Value]:
    return b.Unsqueeze(b.arange(rows), [1]), b.arange(columns)


def _pick(b: Builder, x: Value, rank: int, offsets: Value, is_inside: Value, fill: Value) -> Value:
    """Elements by their offsets in the last `rank` axes, or `fill`."""
    flat = b.reshape(x, [b.Shape(x, end=-rank), b.ReduceProd(b.Shape(x, start=-rank))])
    return b.Gather(b.Pad(flat, [0, 1], fill, [-1]), b.Where(is_inside, offsets, -1), axis=-1)


def _unpack(b: Builder, packed: Value, band: Band, rows: Value, columns: Value, fill: Value) -> tuple[Value, Value]:
    """The matrices, and where the band lies in them."""
    row, column = _grid(b, rows, columns)
    diagonal = column - row
    is_inside = (diagonal >= band.low) & (diagonal <= band.high)
    offsets = (band.high - diagonal) * b.dim(packed, -1) + b.Min(row, column) + band.indent(b, diagonal, rows, columns)
    return _pick(b, packed, band.packed_rank, offsets, is_inside, fill), is_inside


@from_tf("MatrixDiag")
def diagonal_matrix(b: Builder, x: Value) -> Value:
    size = b.dim(x, -1)
    return b.Where(b.Equal(*_grid(b, size, size)), b.Unsqueeze(x, [-1]), zero(b, x.dtype))


@from_tf("MatrixDiagV2", "MatrixDiagV3")
def banded_matrix(
    b: Builder, x: Value, k: Value, rows: Value, columns: Value, fill: Value, *, align: str = "LEFT_LEFT"
) -> Value:
    """A size of -1 is the least that holds the band; with both left open the matrix is square."""
    rows, columns = scalar(b, rows), scalar(b, columns)

    def build(band: Band) -> Value:
        fewest_rows, fewest_columns = b.dim(x, -1) - b.Min(band.high, 0), b.dim(x, -1) + b.Max(band.low, 0)
        is_square, side = (rows < 0) & (columns < 0), b.Max(fewest_rows, fewest_columns)
        height = b.Where(rows < 0, b.Where(is_square, side, fewest_rows), rows)
        width = b.Where(columns < 0, b.Where(is_square, side, fewest_columns), columns)
        return _unpack(b, x, band, height, width, fill)[0]

    return _on_band(b, k, align, build, int(x.maybe_shape is not None and x.rank == 1))


@from_tf("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_band(b: Builder, x: Value, packed: Value, k: Value | None = None, *, align: str = "LEFT_LEFT") -> Value:
    def build(band: Band) -> Value:
        matrices, is_inside = _unpack(b, packed, band, b.dim(x, -2), b.dim(x, -1), zero(b, x.dtype))
        return b.Where(is_inside, matrices, x)

    is_ranked = x.maybe_shape is not None and packed.maybe_shape is not None
    return _on_band(b, k, align, build, packed.rank - x.rank + 2 if is_ranked else 0)


@from_tf("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def pack_band(
    b: Builder, x: Value, k: Value | None = None, fill: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    rows, columns = b.dim(x, -2), b.dim(x, -1)

    def build(band: Band) -> Value:
        diagonal = b.Unsqueeze(b.Range(band.high, band.low - 1, -1), [1]) if band.packed_rank > 1 else band.low
        position = b.arange(band.width(b, rows, columns)) - band.indent(b, diagonal, rows, columns)
        row, column = position - b.Min(diagonal, 0), position + b.Max(diagonal, 0)
        is_inside = (position >= 0) & (row < rows) & (column < columns)
        return _pick(b, x, 2, row * columns + column, is_inside, fill or zero(b, x.dtype))

    return _on_band(b, k, align, build)


@from_tf("MatrixBandPart")
def band_part(b: Builder, x: Value, below: Value, above: Value) -> Value:
    """A negative count keeps that whole triangle."""
    for count, is_upper in ((b.cast(below, INT64), True), (b.cast(above, INT64), False)):
        known = count.ints()
        if known is None or known[0] >= 0:
            reach = b.Where(count < 0, b.dim(x, -2 if is_upper else -1), count)
            x = b.Trilu(x, -reach if is_upper else reach, upper=is_upper)
    return x


@from_tf("Diag")
def diagonal_tensor(b: Builder, x: Value) -> Value:
    return b.reshape(diagonal_matrix(b, b.reshape(x, [-1])), [b.Shape(x), b.Shape(x)])


@from_tf("DiagPart")
def tensor_diagonal(b: Builder, x: Value) -> Value:
    shape = b.narrow(b.Shape(x), 0, 0, b.rank(x) / 2)
    size = b.ReduceProd(shape, keepdims=0)
    return b.reshape(b.Gather(b.reshape(x, [-1]), b.arange(size) * (size + 1)), shape)
