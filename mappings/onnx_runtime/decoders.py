"""The attention of decoders: rotary positions, shared heads, and a cache that each row fills to its own length."""

import math

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.ops.nn.attention import merge_heads, split_heads
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.fusions import plus
from graphferry.mappings.onnx_runtime.registry import runtime_op


def _width_of(x: Value) -> int:
    width = x.shape[-1]
    if not isinstance(width, int):
        raise Unsupported(f"the last size of {x.type} must be fixed")
    return width


def _rotated(b: Builder, heads: Value, cos: Value, sin: Value, positions: Value, interleaved: int, width: int) -> Value:
    positions = b.Expand(positions, [b.dim(heads, 0), b.dim(heads, 2)])
    turning = 0 if width == heads.shape[3] else width
    return b.RotaryEmbedding(heads, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=turning)


@runtime_op("RotaryEmbedding", is_packed_batching=0, scale=1.0)
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    width = rotary_embedding_dim or 2 * _width_of(cos)
    if x.rank == 3 and not rotary_embedding_dim:
        num_heads = _width_of(x) // width
    heads = split_heads(b, x, num_heads)
    if width != 2 * _width_of(cos):
        cos, sin = (b.narrow(table, 1, 0, width // 2) for table in (cos, sin))
    if positions.rank < 2:  # that of the first token
        positions = positions + b.arange(b.dim(heads, 2))
    y = _rotated(b, heads, cos, sin, positions, interleaved, width)
    return merge_heads(b, y) if x.rank == 3 else y


def _cached(b: Builder, past: Value | None, new: Value, earlier: Value, total: Value) -> Value:
    """For each row, `earlier` tokens of the past, then the new ones, then zeros."""
    past = past or b.narrow(new, 2, 0, 0)
    held, added = b.dim(past, 2), b.dim(new, 2)
    pool = b.Pad(b.Concat(past, new, axis=2), [0, 0, 0, 0, 0, 0, 1, 0])
    slots = b.arange(b.Max(total, held))
    sources = b.Where(slots < earlier, slots, held + b.Min(slots - earlier, added))
    indices = b.Expand(b.Unsqueeze(sources, [1, 3]), [b.dim(new, 0), b.dim(new, 1), 1, 1])
    return b.GatherND(pool, indices, batch_dims=2)


@runtime_op(
    "GroupQueryAttention",
    causal=1,
    k_quant_type="NONE",
    kv_cache_bit_width=...,
    qk_norm_epsilon=...,
    qk_output=0,
    sliding_window_cache=0,
    v_quant_type="NONE",
)
def group_query_attention(
    b: Builder,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_keys: Value | None,
    past_values: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    score_bias: Value | None = None,
    sinks: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> list[Value]:
    if k is None or v is None:
        packed = split_heads(b, q, num_heads + 2 * kv_num_heads)
        queries, keys, values = b.many("Split", packed, [num_heads, kv_num_heads, kv_num_heads], axis=1, outputs=3)
    else:
        queries, keys, values = split_heads(b, q, num_heads), *(split_heads(b, x, kv_num_heads) for x in (k, v))
    tokens, total = b.dim(q, 1), b.Reshape(b.cast(total_length, INT64), b.constant([], INT64))
    lengths = b.Reshape(b.cast(last_positions, INT64), [-1, 1]) + 1
    is_prompt = b.Equal(tokens, total)
    earlier = b.Where(is_prompt, 0, lengths - tokens)  # a prompt is padded at its end
    positions = earlier + b.arange(tokens)
    if do_rotary == 1:
        if cos is None or sin is None:
            raise InvalidModel("do_rotary needs the inputs cos_cache and sin_cache")
        turns = positions
        if position_ids is not None:  # a prompt counts on from the first of them
            turns = b.Where(is_prompt, positions + b.Gather(b.Reshape(position_ids, [-1]), 0), position_ids)
        queries, keys = (
            _rotated(b, x, cos, sin, turns, rotary_interleaved, 2 * _width_of(cos)) for x in (queries, keys)
        )
    present = [_cached(b, past, new, earlier, total) for past, new in ((past_keys, keys), (past_values, values))]
    slots = b.arange(b.dim(present[0], 2))
    behind = b.Unsqueeze(positions, [1, 3]) - slots
    is_seen = (behind >= 0) & (slots < b.Unsqueeze(lengths, [1, 3]))
    if local_window_size >= 0:
        is_seen &= behind < local_window_size
    if score_bias is not None:
        score_bias = b.Pad(score_bias, [0, b.Size(slots) - b.dim(score_bias, 3)], None, [3])
    bias = plus(b.Where(is_seen, b.constant(0, q.dtype), -math.inf), score_bias)
    keys, values = present
    if sinks is not None or smooth_softmax == 1:  # one more key, which draws attention and gives nothing
        keys, values = (b.Pad(x, [0, 0, 0, 0, 0, 0, 1, 0]) for x in present)
        column = b.vector([b.dim(q, 0), num_heads, tokens, 1])
        sink = b.constant(0, q.dtype) if sinks is None else b.Reshape(sinks, [-1, 1, 1])
        bias = b.Concat(b.Expand(bias, column), b.Expand(sink, column), axis=3)
    return [merge_heads(b, b.Attention(queries, keys, values, bias, scale=scale or None, softcap=softcap)), *present]
