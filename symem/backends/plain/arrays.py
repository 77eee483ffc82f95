"""Code for arrays whose axes have names: lining them up for broadcasting, and summing their products."""

from __future__ import annotations

import string
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ...algebra.nodes import Index

Axes = tuple[Index, ...]
LetterOf = Callable[[Index], str]


@dataclass(frozen=True)
class Code:
    """Python for an array with these axes. Its text can stand as an operand, so it is in brackets if need be."""

    text: str
    axes: Axes = ()
    symmetric: bool = False  # in its last two axes

    def along(self, frame: Axes) -> str:
        """The text, with its axes in the frame's order, and with new ones where it must broadcast."""
        ordered = [axis for axis in frame if axis in self.axes]
        order, text = [self.axes.index(axis) for axis in ordered], self.text
        kept = sorted(order)
        if len(order) > 1 and order == [*kept[:-2], kept[-1], kept[-2]]:
            text += "" if self.symmetric else ".T" if len(order) == 2 else ".mT"
        elif order != kept:
            text += f".transpose({', '.join(map(str, order))})"
        marks = [":" if axis in ordered else "None" for axis in frame[frame.index(ordered[0]) :]] if ordered else []
        while marks[-1:] == [":"]:
            marks.pop()
        return f"{text}[{', '.join(marks)}]" if marks else text


def shape_text(sizes: Sequence[str]) -> str:
    """A shape, as numpy's constructors take it."""
    return sizes[0] if len(sizes) == 1 else tuple_text(sizes)


def tuple_text(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def axis_text(axes: Axes, gone: Collection[Index]) -> str:
    """The `axis` argument of a reduction; nothing if it takes them all."""
    places = [str(n) for n, axis in enumerate(axes) if axis in gone]
    return "" if len(places) == len(axes) else f"axis={shape_text(places)}"


def contracted_code(operands: Sequence[Code], result: Axes, letter_of: LetterOf) -> Code:
    """The product of the operands, summed over the axes that are not in `result`, as `@`, `sum` or `einsum`."""
    every = tuple(dict.fromkeys(axis for operand in operands for axis in operand.axes))
    gone = [axis for axis in every if axis not in result]
    if all(len(set(operand.axes)) == len(operand.axes) for operand in operands):
        if (chain := _matrix_product(operands, result)) is not None:
            return chain
        frame = max((operand.axes for operand in operands), key=len)
        if len(frame) == len(every) and (len(frame) <= 2 or len(operands) == 1):
            product = " * ".join(operand.along(frame) for operand in operands)
            return Code(f"({product}).sum({axis_text(frame, gone)})", tuple(a for a in frame if a in result))
    letters: dict[Index, str] = {}
    for axis in every:
        wish = letter_of(axis)
        wishes = wish + string.ascii_lowercase.partition(wish)[2] + string.ascii_letters
        letters[axis] = next(c for c in wishes if c in string.ascii_letters and c not in letters.values())
    *words, last = ("".join(map(letters.__getitem__, axes)) for axes in (*(o.axes for o in operands), result))
    arguments = [f'"{",".join(words)}->{last}"', *(operand.text for operand in operands)]
    in_pairs = len(operands) > 2 and len(every) > 4
    return Code(f"np.einsum({', '.join(arguments)}{', optimize=True' * in_pairs})", result)


def _matrix_product(operands: Sequence[Code], result: Axes) -> Code | None:
    """A @ B @ …, if the operands are vectors and matrices that link end to end, or a stack of rows leads them."""
    if len(operands) < 2 or len({axis for o in operands for axis in o.axes} - set(result)) != len(operands) - 1:
        return None
    ends = [n for n, operand in enumerate(operands) if sum(axis not in result for axis in operand.axes) == 1]
    if not ends:
        return None
    start = min(ends, key=lambda n: (len(operands[n].axes) < 3, not set(result[:1]) & set(operands[n].axes)))
    head, rest = operands[start], [operand for n, operand in enumerate(operands) if n != start]
    (link,) = (axis for axis in head.axes if axis not in result)
    if len(head.axes) > 2 and head.axes[-1] != link:
        return None
    axes = (*(axis for axis in head.axes if axis != link), link)
    texts = [head.along(axes)]
    while rest:
        following = [operand for operand in rest if axes and axes[-1] in operand.axes]
        if len(following) != 1 or len(following[0].axes) > 2 or axes[-1] in result:
            return None
        further = tuple(axis for axis in following[0].axes if axis != axes[-1])
        if set(further) & set(axes):
            return None
        texts.append(following[0].along((axes[-1], *further)))
        axes = axes[:-1] + further
        rest.remove(following[0])
    return Code(f"({' @ '.join(texts)})", axes) if set(axes) == set(result) else None


def indexed(array: Code, positions: Sequence[Index | Code], range_of: Callable[[Index], Code]) -> Code:
    """An array at a position for each of its axes: an index, which keeps the axis, or the code of some integers."""
    plain = [position for position in positions if isinstance(position, Index)]
    looked_up = [axis for position in positions if isinstance(position, Code) for axis in position.axes]
    twice = [axis for axis in dict.fromkeys(plain) if plain.count(axis) > 1]
    if twice and not looked_up and plain.count(twice[0]) == 2:
        a, b = (n for n, position in enumerate(positions) if position == twice[0])
        text = f"np.diagonal({array.text}{f', axis1={a}, axis2={b}' * (len(positions) > 2)})"
        return indexed(Code(text), [*(p for p in positions if p != twice[0]), twice[0]], range_of)
    entries = [range_of(p) if isinstance(p, Index) and p in (*twice, *looked_up) else p for p in positions]
    places = [n for n, entry in enumerate(entries) if isinstance(entry, Code)]
    found = tuple(dict.fromkeys(axis for entry in entries if isinstance(entry, Code) for axis in entry.axes))
    kept = [entry for entry in entries if isinstance(entry, Index)]
    # numpy puts the axes of the integers where they stood if they are adjacent, and else first.
    at = places[0] if places and places[-1] - places[0] == len(places) - 1 else 0
    texts = [entry.along(found) if isinstance(entry, Code) else ":" for entry in entries]
    while texts[-1:] == [":"]:
        texts.pop()
    symmetric = array.symmetric and len(texts) <= len(entries) - 2
    return Code(
        f"{array.text}[{', '.join(texts)}]" if texts else array.text, (*kept[:at], *found, *kept[at:]), symmetric
    )
