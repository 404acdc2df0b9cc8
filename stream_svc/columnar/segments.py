"""Searches among sorted keys, and scans and totals over consecutive groups of rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Floats,
    Ints,
    Keys,
    Mask,
    choose,
    only,
    ranges,
    stable_order,
)


def among(keys: Keys, sorted_keys: Keys) -> Mask:
    """np.isin, without sorting the second array again on every call."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.bool_)
    found: Mask = sorted_keys[np.searchsorted(sorted_keys[:-1], keys)] == keys
    return found


def among_once(keys: Keys, sorted_keys: Keys) -> Mask:
    """As `among`, where each of the sorted keys serves only one: the first that is equal to it."""
    found = among(keys, sorted_keys)
    rows = np.flatnonzero(found)[np.argsort(keys[found], kind="stable")]
    ordered = keys[rows]
    earlier = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
    there = np.searchsorted(sorted_keys, ordered, "right") - np.searchsorted(sorted_keys, ordered)
    found[rows] = earlier < there
    return found


def places_in(keys: Keys, sorted_keys: Keys) -> Ints:
    """UNKNOWN for a key that is not there."""
    return only(among(keys, sorted_keys), np.searchsorted(sorted_keys, keys))


def equal_pairs(keys: Keys, sorted_keys: Keys) -> tuple[Ints, Ints]:
    """The places in the one and in the other, wherever they are equal."""
    starts = np.searchsorted(sorted_keys, keys)
    counts = np.searchsorted(sorted_keys, keys, side="right") - starts
    return np.repeat(np.arange(len(keys)), counts), ranges(starts, counts)


def is_last(keys: Keys) -> Mask:
    """The rows whose key does not come again."""
    last = np.zeros(len(keys), np.bool_)
    last[::-1][np.unique(keys[::-1], return_index=True)[1]] = True
    return last


def distinct(keys: Keys) -> Keys:
    """np.unique, which hashes first and so is slower."""
    ordered = np.sort(keys)
    return ordered[changes(ordered)]


def changes(values: NDArray[Any]) -> Mask:
    """The first row, and those that differ from the one before."""
    differs = np.ones(len(values), np.bool_)
    differs[1:] = values[1:] != values[:-1]
    return differs


def grouped(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Each number, in rising order, with its rows in theirs."""
    order = stable_order(numbers)
    for rows in np.split(order, np.flatnonzero(changes(numbers[order])))[1:]:
        yield int(numbers[rows[0]]), rows


class Segments:
    """Rows cut into groups. The first row must begin one."""

    def __init__(self, begins: Mask) -> None:
        self.begins = begins
        self.first: Ints = np.flatnonzero(begins)
        self.last: Ints = np.append(self.first[1:], len(begins))[: len(self.first)] - 1

    @cached_property
    def of_row(self) -> Ints:
        return np.cumsum(self.begins) - 1

    @cached_property
    def _rows(self) -> Ints:
        return np.arange(len(self.begins))

    @cached_property
    def _first_of_row(self) -> Ints:
        return self.first.take(self.of_row)

    @classmethod
    def of_equal(cls, values: NDArray[Any]) -> "Segments":
        return cls(changes(values))

    def __len__(self) -> int:
        return len(self.first)

    def latest(self, marked: Mask) -> Ints:
        """For each row, its group's last marked row up to and including it, or UNKNOWN."""
        rows = np.maximum.accumulate(only(marked, self._rows))
        return only(rows >= self._first_of_row, rows)

    def previous(self, values: Ints) -> Ints:
        """For each row, the value of the row before it in its group, or UNKNOWN."""
        shifted = np.empty_like(values)
        shifted[1:] = values[:-1]
        shifted[self.first] = UNKNOWN
        return shifted

    def running_total(self, values: Ints) -> Ints:
        totals = np.cumsum(values)
        result: Ints = totals - (totals - values)[self._first_of_row]
        return result

    def total(self, start: Floats, rows: Ints, values: Floats) -> Floats:
        """Each group's start plus its rows' values, NaN if all are. None is negative.

        Adding in row order makes the rounding the same wherever a batch was cut.
        """
        known = np.flatnonzero(~np.isnan(values))
        if not len(known):
            return start
        groups, totals = self.of_row.take(rows.take(known)), start.copy()
        totals[groups] = np.fmax(start.take(groups), 0)
        np.add.at(totals, groups, values.take(known))
        return totals

    def highest(self, start: NDArray[Any], rows: Ints, values: NDArray[Any]) -> NDArray[Any]:
        """The greatest of each group's start and its rows' values, leaving out unknown ones."""
        highest = start.copy()
        np.fmax.at(highest, self.of_row[rows], values)
        return highest

    def lowest(self, start: Ints, rows: Ints, values: Ints) -> Ints:
        """The least of each group's start, if known, and its rows' values. None is negative."""
        lowest = start.astype(np.uint64)  # UNKNOWN becomes the greatest
        np.minimum.at(lowest, self.of_row[rows], values.astype(np.uint64))
        return lowest.astype(np.int64)

    def earliest(self, start: Ints, rows: Ints, values: Ints) -> Ints:
        """Each group's start if that is known, else the value at the first of these rising rows."""
        groups = self.of_row[rows]
        firsts = np.flatnonzero(np.diff(groups, prepend=UNKNOWN) != 0)
        found = np.full(len(self), UNKNOWN)
        found[groups[firsts]] = values[firsts]
        return choose(start == UNKNOWN, found, start)
