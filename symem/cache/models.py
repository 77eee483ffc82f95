"""What is known of a model from its text alone. When all of that is in the cache, a fit needs no sympy and no lark."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from ..runtime.schema import Schema
from ..store import Value, stored
from ..syntax.source import Source

if TYPE_CHECKING:
    from ..model.checked import CheckedModel

AnyModel: TypeAlias = "CheckedModel | StoredModel"

_TEXT = "text"  # in a model's `cache`, if the model is just what that text says


class StoredModel:
    """A text that has passed the checker, in this run or an earlier one. The arguments are those of `check_model`."""

    def __init__(self, text: str, name: str, stem: str) -> None:
        self._arguments = text, name, stem
        text, self.written = stored(("schema", text, stem), lambda: (self._whole.source.text, self._whole.schema))
        self.source, self.cache = Source(text, name), dict[Any, Any]({_TEXT: text})

    @cached_property
    def _whole(self) -> CheckedModel:
        from ..model import check_model

        return check_model(*self._arguments)

    @cached_property
    def schema(self) -> Schema:
        """The `written` one, with what its weights repeat, which among nested groups depends on the kind of E-step."""

        def repeats_rows() -> bool:
            from ..derive.weights import with_weight_rule

            return with_weight_rule(self._whole).schema.repeats_rows

        is_open = self.written.groups and not self.written.repeats_rows
        repeats = is_open and remembered(self, "repeats rows", repeats_rows)
        return replace(self.written, repeats_rows=True) if repeats else self.written

    @cached_property
    def checked(self) -> CheckedModel:
        """With its formulas."""
        return replace(self._whole, schema=self.schema, cache=self.cache)


def checked(model: AnyModel) -> CheckedModel:
    """The model with its formulas, which imports sympy."""
    return model.checked if isinstance(model, StoredModel) else model


def recalled(model: AnyModel, key: object, make: Callable[[], Value]) -> Value:
    """A value that depends only on the model and the key. It must pickle, and hold nothing of the data but sizes."""
    return stored((model.cache[_TEXT], key), make) if _TEXT in model.cache else make()


def remembered(
    model: AnyModel, key: Hashable, make: Callable[[], Value], keep: Callable[[Value], bool] = lambda _: True
) -> Value:
    """The same, which the model also holds in memory. A value that is not one to `keep` is made again each time."""
    if key in model.cache:
        return model.cache[key]
    value = stored((model.cache[_TEXT], key), make, keep) if _TEXT in model.cache else make()
    return model.cache.setdefault(key, value) if keep(value) else value
