"""Attention with padding masks, as ONNX Runtime's CPU kernels compute it. Heads are `[batch, heads, tokens, width]`."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.nn.attention import merge_heads, split_heads
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.fusions import plus
from graphferry.mappings.onnx_runtime.quantized import matmul_to_float
from graphferry.mappings.onnx_runtime.registry import runtime_op

_FILTER = -10000.0


def _padding_bias(b: Builder, mask: Value, keys: Value, penalty: float, dtype: DType) -> Value:
    """A vector holds where each row's keys end, and may go on with where they start."""
    if mask.rank == 1:
        batch, bounds, positions = b.dim(keys, 0), b.Unsqueeze(b.cast(mask, INT64), [1]), b.arange(b.dim(keys, 2))
        is_kept = positions < b.narrow(bounds, 0, 0, batch)
        if mask.shape[0] != keys.shape[0]:
            starts = b.narrow(b.Pad(bounds, [0, 0, batch, 0]), 0, batch, batch * 2)
            is_kept &= (positions >= starts) | ~b.Equal(b.dim(mask, 0), batch * 2)
    elif mask.rank in (2, 3):
        is_kept = mask > 0
    else:
        raise Unsupported(f"an attention mask of rank {mask.rank} is not supported")
    return b.Unsqueeze(b.Where(is_kept, b.constant(0, dtype), penalty), [1] if mask.rank == 3 else [1, 2])


def _causal_bias(b: Builder, queries: Value, keys: Value, earlier: Value | int) -> Value:
    """The last query sees every key, however many there are."""
    count = b.dim(queries, 2)
    rows = b.Unsqueeze(b.arange(count), [1])
    is_seen = (b.arange(b.dim(keys, 2)) <= rows + earlier) | b.Equal(rows, count - 1)
    return b.Where(is_seen, b.constant(0, queries.dtype), float("-inf"))


def _attend(
    b: Builder,
    heads: list[Value],
    past: list[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    is_causal: bool,
    penalty: float,
    scale: float,
) -> list[Value]:
    """The result, then all the keys and all the values."""
    queries, keys, values = heads
    if past:
        keys, values = (b.Concat(old, new, axis=2) for old, new in zip(past, heads[1:], strict=True))
    if is_causal and (past or queries.shape[2] != keys.shape[2]):
        is_causal, bias = False, plus(_causal_bias(b, queries, keys, b.dim(past[0], 2) if past else 0), bias)
    if mask is not None:
        bias = plus(_padding_bias(b, mask, keys, penalty, queries.dtype), bias)
    if bias is not None:  # ONNX Runtime's kernel for the standard op does not broadcast these
        bias = b.Expand(bias, [b.dim(queries, 2), b.dim(keys, 2)])
    y = b.Attention(queries, keys, values, bias, is_causal=is_causal, scale=scale or None)
    return [merge_heads(b, y), keys, values]


def _attend_packed(
    b: Builder,
    projected: Value,
    sizes: Ints,
    count: int,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    is_causal: bool,
    penalty: float,
    scale: float,
) -> list[Value]:
    parts = b.many("Split", projected, sizes or None, axis=2, num_outputs=None if sizes else 3, outputs=3)
    heads = [split_heads(b, part, count) for part in parts]
    earlier = [] if past is None else [b.Gather(past, 0), b.Gather(past, 1)]
    y, *present = _attend(b, heads, earlier, mask, bias, is_causal=is_causal, penalty=penalty, scale=scale)
    return [y, b.stack(present)] if present[0].shape[3] == present[1].shape[3] else [y]


@runtime_op("Attention", do_rotary=0, past_present_share_buffer=0, rotary_embedding_dim=...)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    qkv_hidden_sizes: Ints = (),
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
) -> list[Value]:
    operands = plus(x @ weights, bias), qkv_hidden_sizes, num_heads, mask, past, score_bias
    return _attend_packed(b, *operands, is_causal=unidirectional == 1, penalty=mask_filter_value, scale=scale)


@runtime_op("QAttention", do_rotary=0, past_present_share_buffer=0)
def quantized_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
) -> list[Value]:
    projected = matmul_to_float(b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    operands = projected, (), num_heads, mask, past, None
    return _attend_packed(b, *operands, is_causal=unidirectional == 1, penalty=mask_filter_value, scale=scale)


@runtime_op("MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
) -> list[Value]:
    if k is None or v is None:
        raise Unsupported("MultiHeadAttention with packed keys and values is not supported")
    if bias is not None:
        width = b.dim(q, 2)
        q += b.narrow(bias, 0, 0, width)
        if k.rank == 3:  # keys that come split into heads hold their bias already
            k, v = k + b.narrow(bias, 0, width, width * 2), v + b.narrow(bias, 0, width * 2)
    heads = [split_heads(b, x, num_heads) for x in (q, k, v)]
    past = [x for x in (past_keys, past_values) if x is not None]
    return _attend(
        b, heads, past, mask, score_bias, is_causal=unidirectional == 1, penalty=mask_filter_value, scale=scale
    )
