"""Which outside libraries can be installed here. The markers of the extra `all` in pyproject.toml say so."""


def left_out(library: str) -> bool:
    """Whether the library has no wheel for this Python and platform, so that `pip install` is no remedy."""
    from importlib import metadata  # slow to import, and needed only once something is missing

    from packaging.requirements import Requirement

    lines = (line for own in metadata.distributions(name="gradrace") for line in own.requires or ())
    return any(
        wanted.name == "gradrace" and library in wanted.extras and not wanted.marker.evaluate({"extra": "all"})
        for wanted in map(Requirement, lines)
        if wanted.marker
    )
