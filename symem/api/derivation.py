"""A derivation as users see it."""

from functools import cached_property

import sympy

from ..derive import derivation as derived
from ..render import equation, render, variable_text
from ..runtime.errors import OptionError
from ..syntax.mistakes import did_you_mean

FORMATS = ("text", "latex", "markdown", "json")


class Update:
    """The M-step of one parameter. `method` is "closed_form" or "numeric"."""

    def __init__(self, derivation: derived.Derivation, param: str) -> None:
        self._derivation = derivation
        self.param = param
        self.method = derivation.updates[param].method

    @cached_property
    def equation(self) -> sympy.Eq:
        """The update's formula, or else the equation that it solves."""
        return equation(self._derivation, self.param)

    def __repr__(self) -> str:
        return f"<Update of {self.param}: {self.method}>"


class Derivation:
    """EM for one model, worked out. It prints as text, and typesets itself in a notebook."""

    def __init__(self, derivation: derived.Derivation) -> None:
        self._derivation = derivation
        self.updates = {param: Update(derivation, param) for param in derivation.updates}

    def render(self, format: str = "text", standalone: bool = False, proof: bool = False) -> str:
        """As text, latex, markdown or json. `standalone` makes a whole LaTeX document; `proof` shows why EM climbs."""
        if format not in FORMATS:
            raise OptionError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        if standalone and format != "latex":
            raise OptionError(f"standalone makes a whole LaTeX document, so it cannot go with the format {format}")
        return render(self._derivation, format, standalone=standalone, proof=proof)

    def latex(self, standalone: bool = False) -> str:
        """As LaTeX: a fragment, or with `standalone` a whole document."""
        return self.render("latex", standalone)

    def explain(self, name: str) -> str:
        """The part of the text on one variable: a parameter's update, or a latent's posterior. Data has none."""
        variables = self._derivation.model.variables
        if not isinstance(name, str) or name not in variables:
            raise OptionError(f"the model has no variable {name!r}. {did_you_mean(str(name), variables)}".rstrip(". "))
        if variables[name] in self._derivation.held:
            return f"{name} is fixed, so it has no update."
        return variable_text(self._derivation, name)

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        return f"<Derivation of {self._derivation.model.schema.name}: updates for {', '.join(self.updates)}>"

    def _repr_markdown_(self) -> str:
        return self.render("markdown")
