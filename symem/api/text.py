"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """With control characters spelt out, as a terminal would obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
