"""Draws what `analysis` found. `gallery` gathers a report's plots, and `history` plots many runs."""
