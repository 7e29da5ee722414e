"""Attention in its several forms, and rotary embeddings. Inside, heads are `[batch, heads, tokens, width]`."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from graphferry.ir import dtypes
from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import BOOL, FLOAT64
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.graph import Attributes, Body
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.windows import Size, quotient, size_of, sizes_of
from graphferry.ir.registry import decomposition
from graphferry.ir.value import Value

_UPDATE_RULES = {"linear": (False, False), "gated": (True, False), "delta": (False, True), "gated_delta": (True, True)}


def split_heads(b: Builder, x: Value, heads: Size) -> Value:
    """From `[batch, tokens, heads * width]`. A value of rank 4 is split already."""
    if x.rank == 4:
        return x
    batch, tokens, hidden = sizes_of(b, x)
    if not heads or heads < 0 or (isinstance(hidden, int) and hidden % heads):
        raise ShapeMismatch(f"{x.type} cannot be split into {heads} heads")
    return b.Transpose(b.reshape(x, [batch, tokens, heads, quotient(hidden, heads)]), perm=[0, 2, 1, 3])


def merge_heads(b: Builder, x: Value) -> Value:
    batch, heads, tokens, width = sizes_of(b, x)
    return b.reshape(b.Transpose(x, perm=[0, 2, 1, 3]), [batch, tokens, heads * width])


def _share_heads(b: Builder, x: Value, heads: Size) -> Value:
    """Repeat each head in place, until there are `heads`."""
    have = size_of(b, x, 1)
    if isinstance(have, int) and isinstance(heads, int) and heads % have:
        raise ShapeMismatch(f"{heads} heads cannot share {have}")
    return x if have == heads else b.Gather(x, b.arange(heads) / quotient(heads, have), axis=1)


def _scaled(b: Builder, queries: Value, scale: float | None) -> Value:
    return queries / b.Sqrt(b.cast(b.dim(queries, -1), queries.dtype)) if scale is None else queries * scale


def _scores(b: Builder, queries: Value, keys: Value, scale: float | None) -> Value:
    keys = _share_heads(b, widened(b, keys), size_of(b, queries, 1))
    return _scaled(b, widened(b, queries), scale) @ b.Transpose(keys, perm=[0, 1, 3, 2])


def _weighted(b: Builder, probabilities: Value, values: Value) -> Value:
    values = _share_heads(b, widened(b, values), size_of(b, probabilities, 1))
    return b.cast(probabilities, values.dtype) @ values


def _visible(b: Builder, scores: Value, past: Size, lengths: Value | None, attrs: Attributes) -> Iterator[Value]:
    """The conditions on position under which a query sees a key."""
    queries, keys = b.Unsqueeze(b.arange(b.dim(scores, 2)), [1]), b.arange(b.dim(scores, 3))
    if lengths is not None:
        lengths = b.Unsqueeze(lengths, [1, 2, 3])
        past = lengths - b.dim(scores, 2)
        yield keys < lengths
    ahead = keys - (queries + past)
    if attrs["is_causal"]:
        yield ahead <= 0
    if attrs["right_window_size"] >= 0:
        yield ahead <= attrs["right_window_size"]
    if attrs["left_window_size"] >= 0:
        yield ahead >= -attrs["left_window_size"]


def _with_mask(b: Builder, scores: Value, mask: Value) -> Value:
    bias = b.Where(mask, b.constant(0, scores.dtype), -math.inf) if mask.dtype == BOOL else b.cast(mask, scores.dtype)
    if mask.rank and mask.shape[-1] != scores.shape[-1]:
        bias = b.Pad(bias, [0, b.dim(scores, 3) - b.dim(mask, -1)], -math.inf, [mask.rank - 1])
    return scores + bias


@decomposition("Attention")
def attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_keys: Value | None = None,
    past_values: Value | None = None,
    lengths: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    queries = split_heads(b, q, attrs.get("q_num_heads"))
    keys, values = (split_heads(b, x, attrs.get("kv_num_heads")) for x in (k, v))
    if past_keys is not None:
        keys, values = b.Concat(past_keys, keys, axis=2), b.Concat(past_values, values, axis=2)
    raw = _scores(b, queries, keys, attrs.get("scale"))
    capped = b.Tanh(raw / attrs["softcap"]) * attrs["softcap"] if attrs["softcap"] else raw
    biased = capped if mask is None else _with_mask(b, capped, mask)
    if conditions := list(_visible(b, raw, 0 if past_keys is None else b.dim(past_keys, 2), lengths, attrs)):
        biased = b.Where(functools.reduce(b.And, conditions), biased, -math.inf)
    logits = b.cast(biased, FLOAT64) if attrs.get("softmax_precision") == dtypes.to_onnx(FLOAT64) else biased
    if biased is capped:
        probabilities = b.Softmax(logits)
    else:
        sees_nothing = b.Equal(b.ReduceMax(logits, [3]), -math.inf)
        probabilities = b.Where(sees_nothing, 0, b.Softmax(b.Where(sees_nothing, 0, logits)))
    y = b.cast(_weighted(b, probabilities, values), q.dtype)
    stage = (raw, capped, biased, probabilities)[attrs["qk_matmul_output_mode"]]
    return [y if q.rank == 4 else merge_heads(b, y), keys, values, b.cast(stage, q.dtype)]


@decomposition("FlexAttention")
def flex_attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float | None = None,
    softmax_precision: int | None = None,
    score_mod: Body | None = None,
    prob_mod: Body | None = None,
) -> Value:
    def modified(x: Value, body: Body | None) -> Value:
        return x if body is None else b.inline(body, [x])[0]

    scores = _scores(b, q, k, scale)
    if softmax_precision is not None:
        scores = b.cast(scores, dtypes.from_onnx(softmax_precision))
    return b.cast(_weighted(b, modified(b.Softmax(modified(scores, score_mod)), prob_mod), v), q.dtype)


@decomposition("LinearAttention")
def linear_attention(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    if _UPDATE_RULES.get(attrs["update_rule"]) != (decay is not None, beta is not None):
        raise InvalidModel(f"the update_rule {attrs['update_rule']!r} does not fit the decay and beta that are given")
    heads, readers = attrs["v_num_heads"] or attrs["kv_num_heads"], attrs["v_num_heads"] or attrs["q_num_heads"]
    queries = _share_heads(b, split_heads(b, widened(b, q), attrs["q_num_heads"]), readers)
    queries = _scaled(b, queries, attrs["scale"] or None)
    keys = _share_heads(b, split_heads(b, widened(b, k), attrs["kv_num_heads"]), heads)
    values = split_heads(b, widened(b, v), heads)
    retained = decay and split_heads(b, b.Exp(widened(b, decay)), heads)
    rates = beta and b.Unsqueeze(b.Transpose(widened(b, beta), perm=[0, 2, 1]), [3])
    batch, _, tokens, width = sizes_of(b, values)
    state_shape = [batch, heads, size_of(b, keys, 3), width]

    def step(turn: Value, condition: Value, state: Value) -> list[Value]:
        def now(x: Value, unit_axis: int) -> Value:
            return b.Unsqueeze(b.Gather(x, turn, axis=2), [unit_axis])

        state = state if retained is None else state * now(retained, 3)
        update = now(values, 2) if rates is None else now(rates, 2) * (now(values, 2) - now(keys, 2) @ state)
        state = b.reshape(state + now(keys, 3) * update, state_shape)
        read = b.Squeeze(now(queries, 2) @ _share_heads(b, state, readers), [2])
        return [condition, state, read, *([state] if attrs["outputs"] > 2 else [])]

    initial = b.full(state_shape, 0, keys.dtype) if past is None else b.reshape(widened(b, past), state_shape)
    present, reads, *states = b.loop(tokens, None, [initial], step)
    y = b.move_axis(b.reshape(reads, [tokens, batch, readers * width]), 0, 1)
    states = [b.move_axis(b.reshape(stacked, [tokens, *state_shape]), 0, 1) for stacked in states]
    return [b.cast(y, q.dtype), *(b.cast(state, (past or q).dtype) for state in (present, *states))]


@decomposition("RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Value:
    heads = split_heads(b, widened(b, x), num_heads)
    cos, sin = (b.Unsqueeze(widened(b, t if positions is None else b.Gather(t, positions)), [1]) for t in (cos, sin))
    *leading, width = sizes_of(b, heads)
    turning = b.narrow(heads, 3, 0, rotary_embedding_dim) if rotary_embedding_dim else heads
    half = quotient(rotary_embedding_dim or width, 2)
    pair_axis = 4 if interleaved else 3
    pairs = b.reshape(turning, [*leading, half, 2] if interleaved else [*leading, 2, half])
    real, imaginary = (b.Gather(pairs, part, axis=pair_axis) for part in (0, 1))
    turned = b.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], pair_axis)
    y = b.reshape(turned, [*leading, rotary_embedding_dim or width])
    if rotary_embedding_dim:
        y = b.Concat(y, b.narrow(heads, 3, rotary_embedding_dim, END), axis=3)
    return b.cast(y if x.rank == 4 else merge_heads(b, y), x.dtype)
