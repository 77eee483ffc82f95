"""What the shape of a model says about its variables."""

from ..algebra.nodes import Ref
from ..model.checked import CheckedModel, Draw
from ..model.draws import refs_in
from ..model.structure import all_read
from ..runtime.schema import Schema, Variable


def reads(draw: Draw) -> list[Ref]:
    """The entries on which a draw depends."""
    return [ref for ref in refs_in(all_read(draw)) if ref != draw.target and ref.var.role != "seen"]


def draw_of(model: CheckedModel, name: str) -> Draw:
    return next(draw for draw in model.draws if draw.var.name == name)


def parents(model: CheckedModel, name: str, *roles: str) -> list[Variable]:
    """The variables with these roles that a draw reads."""
    found = {ref.var.name for ref in reads(draw_of(model, name))}
    return [variable for variable in model.schema.having(*roles) if variable.name in found]


def is_continuous(model: CheckedModel, name: str) -> bool:
    return all(branch.continuous for branch in draw_of(model, name).branches)


def class_latent(schema: Schema) -> Variable | None:
    """The discrete latent that sorts the rows into classes, if the innermost plate that has any has just one."""
    latents = [latent for latent in schema.having("latent") if latent.of and latent.dims == (schema.plate_of(latent),)]
    innermost = min((latent.dims[0] for latent in latents), key=schema.plates.index, default=None)
    latents = [latent for latent in latents if latent.dims[0] == innermost]
    return latents[0] if len(latents) == 1 else None


def numeric_outcomes(schema: Schema) -> list[Variable]:
    """The observations that are measured or counted on each row."""
    return [v for v in schema.having("observed") if v.dims[0] == schema.rows and v.domain not in ("level", "binary")]
