"""Building HTML, SVG and MathML as trees, which the standard library escapes as it writes them."""

from collections.abc import Iterable
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

Child = Element | str | None | Iterable["Child"]


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """`class_="a"` gives `class="a"`, and `marker_end` gives `marker-end`."""
    element = Element(name)
    for key, value in attributes.items():
        element.set(key.rstrip("_").replace("_", "-"), value if isinstance(value, str) else f"{value:g}")
    _extend(element, children)
    return element


def _extend(element: Element, children: Iterable[Child]) -> None:
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif isinstance(child, str) and len(element):
            element[-1].tail = (element[-1].tail or "") + legible(child)
        elif isinstance(child, str):
            element.text = (element.text or "") + legible(child)
        elif child is not None:
            _extend(element, child)


def legible(text: str) -> str:
    """With a mark in place of each character that XML forbids, or that would reorder the text around it."""
    return "".join(char if char.isprintable() or char in "\n\t\xa0" else "\ufffd" for char in text)


def stylesheet(*names: str) -> Element:
    return tag("style", *(files(__package__).joinpath(f"{name}.css").read_text(encoding="utf-8") for name in names))


def written(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")
