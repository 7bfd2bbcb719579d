"""The gated delta rule (Yang et al., 2024): a memory of fixed size that maps keys to values.

For each token, the state S of a head, of shape (key features, value features), does this:

    S = exp(log_decay) * S
    S = S + outer(key, beta * (value - key @ S))
    result = query @ S
"""

import plait.core as mx

_CHUNK = 64


def gated_delta_rule(
    queries: mx.array,
    keys: mx.array,
    values: mx.array,
    log_decay: mx.array,
    beta: mx.array,
    state: mx.array,
    positions: mx.array | None = None,
) -> tuple[mx.array, mx.array]:
    """The results and the last state. Operands are (batch, heads, length, features or 1).

    With `positions`, of shape (batch, length), the state is cleared at each position 0.
    """
    batch, heads, length, _ = queries.shape
    if length == 1 and positions is None:
        state = mx.exp(log_decay) * state
        state = state + keys.swapaxes(2, 3) * (beta * (values - keys @ state))
        return queries @ state, state

    size = min(_CHUNK, max(length, 1))
    count = max(-(-length // size), 1)

    def in_chunks(x: mx.array) -> mx.array:
        # A token of zeros neither writes nor decays.
        x = mx.pad(x, [(0, 0), (0, 0), (0, count * size - length), (0, 0)])
        return mx.moveaxis(x.reshape(*x.shape[:2], count, size, x.shape[3]), 2, 0)

    queries, keys, values, log_decay, beta = map(
        in_chunks, (queries, keys, values, log_decay, beta)
    )
    reach = None if positions is None else in_chunks(positions[:, None, :, None])
    between, since_start = _decays(log_decay, reach)
    # What a token writes depends on what those before it in the chunk wrote: a triangular system.
    solve = _invert_unit_lower(beta * between * (keys @ keys.swapaxes(-1, -2)))
    chunks = (
        solve @ (beta * values),
        solve @ (beta * since_start * keys),
        since_start * queries,
        between * (queries @ keys.swapaxes(-1, -2)),
        between[..., -1:, :] * keys.swapaxes(-1, -2),
        since_start[..., -1:, :],
    )
    state, results = mx.scan(_read_chunk, state, chunks)
    results = mx.moveaxis(results, 0, 2).reshape(batch, heads, count * size, values.shape[-1])
    return results[:, :, :length], state


def _read_chunk(state: mx.array, chunk: tuple[mx.array, ...]) -> tuple[mx.array, mx.array]:
    values, erasing_keys, queries, scores, writing_keys, decay = chunk
    written = values - erasing_keys @ state
    return decay * state + writing_keys @ written, queries @ state + scores @ written


def _decays(log_decay: mx.array, reach: mx.array | None) -> tuple[mx.array, mx.array]:
    """The decay between each pair of a chunk's tokens, and from the chunk's start to each token."""
    index = mx.arange(log_decay.shape[-2])
    distance = index[:, None] - index
    # Differences of one running sum would lose the small decays that follow large ones.
    spans = mx.cumsum(mx.where(distance > 0, log_decay, 0), axis=-2)
    is_seen = distance >= 0 if reach is None else (distance >= 0) & (distance <= reach)
    between = mx.exp(mx.where(is_seen, spans, -float("inf")))
    since_start = mx.exp(mx.cumsum(log_decay, axis=-2))
    return between, since_start if reach is None else since_start * (reach > index[:, None])


def _invert_unit_lower(matrices: mx.array) -> mx.array:
    """The inverse of the identity plus what lies below the diagonal of `matrices`.

    It joins the inverses of diagonal blocks in pairs. A power series would take as few products,
    but its terms grow huge and cancel when keys repeat.
    """
    size = matrices.shape[-1]
    rows, columns = mx.arange(size)[:, None], mx.arange(size)

    def corners(block: int) -> mx.array:
        is_corner = (rows // block == columns // block + 1) & (rows // block % 2 == 1)
        return mx.where(is_corner, matrices, 0)

    inverse = mx.eye(size, dtype=matrices.dtype) - corners(1)
    for level in range(1, (size - 1).bit_length()):
        inverse = inverse - inverse @ corners(2**level) @ inverse
    return inverse
