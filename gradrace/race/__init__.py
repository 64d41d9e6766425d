"""The runner. It names no engine, and goes by *cells*: one engine on one scenario, size, mode, dtype and thread count.

`plan` turns flags into cells, and `runner` goes through them. A cell's kind, in `kinds`, makes its task, `launch`
starts a `worker` on that under a `warden`, and the kind turns what came back into the cell's status and figures.
`sampling` decides how long a worker times an engine, and `gradient_check` judges its results.
`resuming` says what an earlier run still owes, with `sources` and `machine_faults`.
`own` and the `own_*` modules load a user's own function or graph, and check engines at that user's points.
"""
