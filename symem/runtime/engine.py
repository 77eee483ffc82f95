"""One model on one dataset: the EM map, and the few other things that a search needs to ask."""

from typing import Protocol

from .dataset import Dataset
from .layout import Layout
from .schema import Array, Arrays


class Engine(Protocol):
    """Every `theta` maps each parameter, fixed ones too, to an array with one leading axis of S values side by side.

    Nothing raises for a bad `theta`: its objective is not `is_sound`, and the other S - 1 are unaffected.
    """

    data: Dataset
    layout: Layout
    batch_limit: int  # the largest S that is worth running at once; a larger one is split

    def step(self, theta: Arrays) -> tuple[Array, Arrays]:
        """The objective (log-likelihood + log prior) at theta, and the result of one E-step and one M-step."""

    def evaluate(self, theta: Arrays) -> tuple[Array, Array]:
        """The objective and the log-likelihood."""

    def from_seeds(self, theta: Arrays, seeds: Arrays) -> Arrays:
        """One M-step from a guessed posterior. `theta` is the pivot, and where numeric updates begin.

        `seeds` has, for each discrete latent, probabilities [S, state, *other axes, plate], and for each continuous
        one, values [S, *other axes, plate] inside its domain.
        """

    def marginals(self, theta: Arrays) -> dict[str, Arrays]:
        """For each latent, "probability" or else "mean" and "sd", laid out as the seeds are."""

    def unit_logliks(self, theta: Arrays) -> Array:
        """log p(each unit's observed data), unweighted: [S, unit]."""

    def score(self, theta: Arrays) -> Arrays:
        """The gradient of the objective in every entry, each taken as a free variable, by Fisher's identity."""

    def collapsed(self, theta: Arrays) -> list[str | None]:
        """For each of the S, None, or a clause naming the component, column and parameters that have collapsed."""

    def explain_unsound(self, theta: Arrays) -> str:
        """With S = 1, a clause that says why the objective is not sound: which row, parameter or statement."""

    def undetermined(self, theta: Arrays) -> list[str]:
        """With S = 1, the parameters that enter a rank-deficient linear solve."""
