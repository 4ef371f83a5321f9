"""Lowers TfIdfVectorizer, which counts the n-grams in rows of integer tokens."""

from __future__ import annotations

import numpy as np

from nnef_io import ops
from nnef_io.errors import UnsupportedError
from nnef_io.frontends.onnx.lower.lookup import occurrences, position_among
from nnef_io.frontends.onnx.lower.operands import Floats, Ints, check_rank, check_table_size, one_of
from nnef_io.frontends.onnx.registry import lowers
from nnef_io.ir.builder import Builder
from nnef_io.ir.graph import Value
from nnef_io.ir.types import F32, I64
from nnef_io.weights.tensors import Array


@lowers("TfIdfVectorizer")
def tf_idf_vectorizer(
    b: Builder,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Value:
    check_rank(x, 1, 2)
    vocabulary, pool = np.unique(np.array(pool_int64s, np.int64), return_inverse=True)
    words, columns = position_among(ops.cast(ops.with_rank(x, 2), I64), vocabulary), []
    for n, (start, end) in enumerate(zip(ngram_counts, [*ngram_counts[1:], None], strict=True), 1):
        grams = pool[start:end].reshape(-1, n)
        if min_gram_length <= n <= max_gram_length and len(grams):
            gaps = range(1, 2 if n == 1 else max_skip_count + 2)
            found = [_grams_at(words, len(vocabulary), grams, gap) for gap in gaps]
            columns.append(occurrences(ops.concat(found, 1), len(grams)))
        else:
            columns.append(ops.full(0, (words.shape[0], len(grams)), b.constant(0, F32)))
    check_table_size(max(ngram_indexes))
    if len(set(ngram_indexes)) < len(ngram_indexes):
        raise UnsupportedError("Several of its n-grams share a column.")
    y = ops.concat(columns, 1)
    y = ops.minimum(y, 1) if one_of(mode, ("TF", "IDF", "TFIDF"), "mode") == "IDF" else y
    y = y * b.constant(weights, F32) if weights and mode != "TF" else y  # in the pool's order
    sources = np.full(max(ngram_indexes) + 1, len(ngram_indexes))  # the rest read a column of zeros
    sources[list(ngram_indexes)] = np.arange(len(ngram_indexes))
    y = ops.gather(ops.pad_axis(y, 1, 0, 1), b.constant(sources, I64), 1)
    return ops.squeeze(y, 0) if x.rank == 1 else y


def _grams_at(words: Value, unknown: int, grams: Array, gap: int) -> Value:
    """Return the index of the n-gram that starts at each word, or `len(grams)` if none does.

    The words of an n-gram lie `gap` apart, and `unknown` is the id of a word that no n-gram has.
    Each step extends the matched prefixes by one word, and renumbers them.
    """
    length, n = words.shape[1], grams.shape[1]
    padded = ops.pad_axis(words, 1, 0, (n - 1) * gap, value=unknown)
    found, prefixes = words, grams[:, 0]
    for i in range(1, n):
        if i > 1:
            keys, prefixes = np.unique(prefixes, return_inverse=True)
            found = position_among(found, keys)
        found = found * (unknown + 1) + ops.narrow(padded, 1, i * gap, i * gap + length)
        prefixes = prefixes * (unknown + 1) + grams[:, i]
    if len(np.unique(prefixes)) < len(prefixes):
        raise UnsupportedError("Its pool holds an n-gram twice.")
    return position_among(found, prefixes)
