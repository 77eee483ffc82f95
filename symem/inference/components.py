"""What a model's statements say of its labels, as plain data."""

from dataclasses import dataclass

ParamAxis = tuple[str, int]


@dataclass(frozen=True)
class Components:
    """Discrete latents that must be relabelled together, and the axes of parameters that their levels index."""

    latents: tuple[str, ...]
    axes: frozenset[ParamAxis]
    in_formulas: bool = False  # some latent is also a number, or picks a formula
    shares: str | None = None  # the parameter that holds the first latent's probabilities, if one does
    is_symmetric: bool = False  # the formulas show that permuting those axes changes nothing, unless there are labels


@dataclass(frozen=True)
class Labelling:
    """All that may be relabelled in one model."""

    components: tuple[Components, ...]
    loadings: dict[str, str]  # for a continuous latent, the first parameter that multiplies it in another statement
