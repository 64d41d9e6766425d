"""The regression gate, which compares two *sides*: *base*, before a change, and *head*. docs/gate.md gives its method.

`live` measures two environments with a `pair` of processes at a time. Each is a `player`, which the gate holds by a
`handle`. `stored` reads two finished runs instead. Both make the `evidence` on each cell, for `judging` and `output`.
For `--base`, `sides` first copies two versions out of a `repository`, and gives them their `environments`.
"""
