"""A user's text on its way to a terminal."""


def printable(text: str) -> str:
    """Without the characters that a terminal would obey."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)
