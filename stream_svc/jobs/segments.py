"""Scans and totals over consecutive groups of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_svc.model.columns import UNKNOWN, Floats, Ints, Keys, Mask


def among(keys: Keys, sorted_keys: Keys) -> Mask:
    """np.isin, without sorting the second array again on every call."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.bool_)
    found: Mask = sorted_keys[np.searchsorted(sorted_keys[:-1], keys)] == keys
    return found


class Segments:
    """Rows cut into groups. The first row must begin one."""

    def __init__(self, begins: Mask) -> None:
        self.begins = begins
        self.first: Ints = np.flatnonzero(begins)
        self.last: Ints = np.append(self.first[1:], len(begins))[: len(self.first)] - 1
        self.of_row: Ints = np.cumsum(begins) - 1
        self._rows = np.arange(len(begins))
        self._first_of_row = self.first[self.of_row]

    @classmethod
    def of_equal(cls, values: NDArray[Any]) -> "Segments":
        begins = np.ones(len(values), np.bool_)
        begins[1:] = values[1:] != values[:-1]
        return cls(begins)

    def __len__(self) -> int:
        return len(self.first)

    def latest(self, marked: Mask) -> Ints:
        """For each row, its group's last marked row up to and including it, or UNKNOWN."""
        rows = np.maximum.accumulate(np.where(marked, self._rows, UNKNOWN))
        return np.where(rows >= self._first_of_row, rows, UNKNOWN)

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
        """Each group's start plus its rows' values, NaN if all are.

        Adding in row order makes the rounding the same wherever a batch was cut.
        """
        known = ~np.isnan(values)
        groups = self.of_row[rows[known]]
        totals = start.copy()
        totals[groups[np.isnan(start[groups])]] = 0
        np.add.at(totals, groups, values[known])
        return totals

    def highest(self, start: NDArray[Any], rows: Ints, values: NDArray[Any]) -> NDArray[Any]:
        """The greatest of each group's start and its rows' values, leaving out unknown ones."""
        highest = start.copy()
        np.fmax.at(highest, self.of_row[rows], values)
        return highest

    def earliest(self, start: Ints, rows: Ints, values: Ints) -> Ints:
        """Each group's start if that is known, else the value at its first listed row."""
        groups, firsts = np.unique(self.of_row[rows], return_index=True)
        found = np.full(len(self), UNKNOWN)
        found[groups] = values[firsts]
        return np.where(start == UNKNOWN, found, start)
