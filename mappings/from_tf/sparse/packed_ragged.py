"""Ragged tensors packed into variants, which is how `tf.map_fn` takes their rows and collects ragged results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.arrays.rows import lengths_of, splits_of
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf


@dataclass(frozen=True, eq=False)
class Packed:
    """A scalar variant, or if `is_batched` a vector with one for each row. That also serves as a list to read."""

    nested: Sequence[Value]  # int64 splits, outermost first
    values: Value
    is_batched: bool

    @staticmethod
    def of_rows(b: Builder, joined: Sequence[tuple[Value, Value]]) -> Packed:
        """From each of the rows' `pieces`, concatenated, with the size that it has in each row."""
        lengths = [joined[0][1], *(whole for whole, _ in joined[:-1])]
        return Packed([splits_of(b, x) for x in lengths], joined[-1][0], True)

    def shape(self, b: Builder) -> Value:
        return b.vector([b.Size(self.nested[0]) - 1] if self.is_batched else [])

    def row(self, b: Builder, index: Value) -> Packed:
        start, stop = (b.Gather(self.nested[0], at) for at in (index, index + 1))
        nested = []
        for splits in self.nested[1:]:
            own = b.narrow(splits, 0, start, stop + 1)
            start, stop = b.Gather(own, 0), b.Gather(own, -1)
            nested.append(own - start)
        return Packed(nested, b.narrow(self.values, 0, start, stop), False)

    def pieces(self, b: Builder) -> list[Value]:
        """Tensors that can be concatenated with those of other rows."""
        return [*(lengths_of(b, splits) for splits in self.nested), self.values]


@from_tf("RaggedTensorToVariant", limits="only as tf.map_fn uses it")
def pack(b: Builder, nested: list[Value], values: Value, *, batched_input: bool) -> Packed:
    if batched_input and not nested:
        raise Unsupported("packing the rows of a dense tensor is not supported")
    return Packed([b.vector([x]) for x in nested], values, batched_input)


@from_tf("RaggedTensorFromVariant", ignores=["input_ragged_rank"], limits="only as tf.map_fn uses it")
def unpack(b: Builder, packed: object, *, output_ragged_rank: int, Tsplits: DType) -> list[Value]:
    if not isinstance(packed, Packed) or len(packed.nested) != output_ragged_rank:
        raise Unsupported("its input is neither a packed ragged tensor of that rank nor a vector of its rows")
    return [*(b.cast(x, Tsplits) for x in packed.nested), packed.values]
