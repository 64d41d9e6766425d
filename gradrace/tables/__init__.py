"""Users' tables, as people, spreadsheets, pandas and R save them. docs/tables.md gives the rules.

`sheet` cuts a file into rows at the delimiter that `delimiters` finds, and `fields` says what each field holds. For a
table of numbers, `heading` finds where the data starts, `columns` which columns to read, and `numbers` reads them. For
ratings, `id_columns` finds two columns of ids, and `pairs` reads them. A file that has two readings is refused.
`npy` and `npz` read numpy's own files.
"""

from gradrace.tables.numbers import Numbers, read_numbers
from gradrace.tables.pairs import Pairs, read_pairs

__all__ = ["Numbers", "Pairs", "read_numbers", "read_pairs"]
