"""The built-in engines, one module each. Modules whose names start with an underscore are shared parts.

An engine sees a Graph and nothing of scenarios or the runner. docs/extending.md gives the contract.
"""
