"""Lays out the sections and the plots. Each medium escapes users' text in its own way."""
