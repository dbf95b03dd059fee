"""Columns of identifiers, such as traders and assets, as integer codes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from herdlab.core.array_types import BoolArray, Int32Array
from herdlab.tables.numbers import PLACEHOLDERS

_DIGITS = re.compile("[0-9]+")


@dataclass(frozen=True)
class Labels:
    """`names[codes]`. The code is -1 where the value is missing; `codes` has any shape."""

    codes: Int32Array
    names: list[str]

    def is_in(self, names: Iterable[str]) -> BoolArray:
        """Where the label is one of `names`, in any letter case."""
        folded = {name.strip().casefold() for name in names}
        return np.array([*(name.casefold() in folded for name in self.names), False])[self.codes]

    def count_codes(self, mask: BoolArray) -> Int32Array:
        """How often each name occurs where `mask` is set."""
        codes = self.codes[np.broadcast_to(mask, self.codes.shape)]
        return np.bincount(codes + 1, minlength=len(self.names) + 1)[1:].astype(np.int32)

    def list_names(self, mask: BoolArray) -> list[str]:
        return [self.names[code] for code in np.flatnonzero(self.count_codes(mask)).tolist()]

    def select(self, mask: BoolArray) -> "Labels":
        """The labels where `mask` is set, recoded in natural order so that row order is moot."""
        codes = np.broadcast_to(self.codes, mask.shape)[mask]
        present = np.flatnonzero(np.bincount(codes, minlength=len(self.names)))
        keys = [_to_natural_key(self.names[code]) for code in present.tolist()]
        present = present[np.asarray(pc.array_sort_indices(pa.array(keys, pa.string())))]
        new_codes = np.empty(len(self.names), np.int32)
        new_codes[present] = np.arange(len(present))
        return Labels(new_codes[codes], [self.names[code] for code in present.tolist()])

    def append_qualifier(self, qualifier: "Labels") -> "Labels":
        """A label for each pair of label and qualifier, such as a question and its outcome."""
        suffixes = ["", *(f" {name}" for name in qualifier.names)]
        pairs = self.codes.astype(np.int64) * len(suffixes) + qualifier.codes + 1
        codes = np.full(pairs.shape, -1, np.int32)
        codes[pairs >= 0], uniques = pd.factorize(pairs[pairs >= 0], sort=True)
        indexes = (divmod(pair, len(suffixes)) for pair in uniques.tolist())
        return Labels(codes, [self.names[name] + suffixes[suffix] for name, suffix in indexes])


def to_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.fill_null(pc.cast(cells, pa.string()), "")


def encode_labels(columns: Iterable[pa.ChunkedArray]) -> Labels:
    """Encode the concatenation of `columns`. ` Ann` and `ANN` share a code, as do 7 and 7.0.

    Each label is named by its most frequent spelling, and codes are in alphabetical order.
    """
    row_codes, dictionaries, offset = [np.empty(0, np.int32)], [pa.array([], pa.string())], 0
    for cells in filter(len, columns):
        is_encoded = pa.types.is_dictionary(cells.type)
        encoded = cells.unify_dictionaries() if is_encoded else pc.dictionary_encode(cells)
        dictionary = to_text(encoded.chunks[-1].dictionary)
        indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
        row_codes.append(np.asarray(pc.fill_null(indices, len(dictionary))) + offset)
        dictionaries += [dictionary, pa.array([""])]
        offset += len(dictionary) + 1
    spellings = pc.dictionary_encode(_normalize_spellings(pa.concat_arrays(dictionaries)))
    spelling_codes = np.asarray(spellings.indices)[np.concatenate(row_codes)]
    spellings = spellings.dictionary

    lower = pc.utf8_lower(spellings)
    # In short codes such as aB3 and Ab3, letter case may be the only difference.
    has_upper = pc.not_equal(spellings, lower)
    is_word = pc.match_substring_regex(
        spellings.filter(has_upper), r"^\PN*\pL\PN*\pL\PN*\pL|\pL{4}"
    )
    folded = pc.if_else(pc.replace_with_mask(has_upper, has_upper, is_word), lower, spellings)
    groups = np.asarray(pc.dictionary_encode(folded).indices)
    counts = np.bincount(spelling_codes, minlength=len(spellings))
    order = np.asarray(pc.array_sort_indices(spellings), np.int64)
    ranked = order[np.argsort(-counts[order], kind="stable")]
    is_label = ~np.asarray(pc.is_in(lower, pa.array(PLACEHOLDERS))) & (counts > 0)
    ranked = ranked[is_label[ranked]]
    representatives = order[np.isin(order, ranked[~pd.Index(groups[ranked]).duplicated()])]
    group_codes = np.full(len(spellings), -1, np.int32)
    group_codes[groups[representatives]] = np.arange(len(representatives))
    return Labels(group_codes[groups][spelling_codes], spellings.take(representatives).to_pylist())


def _normalize_spellings(text: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
    text = pc.replace_substring_regex(pc.utf8_trim(text, " \t\r\n\0"), r"^(-?\d+)\.0+$", r"\1")
    lower = pc.utf8_lower(text)
    return pc.if_else(pc.starts_with(lower, "0x"), lower, text)


def _to_natural_key(name: str) -> str:
    """Sorts trader 2 before trader 10. The digits of an address are not numbers."""
    if name.startswith("0x"):
        return name
    return _DIGITS.sub(lambda digits: "\0" + digits[0].zfill(24), name.casefold()) + "\0\0" + name
