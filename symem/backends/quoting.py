"""Users' text in generated Python, where it must stay text."""


def docstring(*paragraphs: str) -> str:
    """A string literal of some paragraphs."""
    text = "\n\n".join(filter(None, paragraphs)).replace("\r\n", "\n").replace("\\", "\\\\").replace('"""', r"\"\"\"")
    text = "\n".join(map(printable, text.split("\n")))
    return f'"""{text}\n"""' if "\n" in text or text.endswith('"') else f'"""{text}"""'


def printable(text: str) -> str:
    """Text for one line of a comment: each line break or control character is written as its escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
