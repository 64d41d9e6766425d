"""What every engine is held to: edge cases with literal answers, and random graphs checked against the oracle.

The *oracle* is a slow reference in high precision. A *drawn* graph or program is one that is generated at random.
"""
