"""The plots that suit a fit. Each kind looks at the model's structure, and offers a chart only where it applies."""

from __future__ import annotations

from importlib.util import find_spec

from ...runtime.errors import OptionError

if find_spec("matplotlib") is None:
    raise OptionError(
        "plots need matplotlib. Install it with: pip install matplotlib (or, in symem's clone: pip install '.[plot]')"
    )

from .canvas import Chart, as_figure, as_image
from .classes import class_probabilities, state_densities, trajectories
from .distributions import distributions
from .fitted import Estimates, Fitted
from .latents import group_effects, response_curves, series
from .parameters import loadings, profiles, transitions
from .predictive import forecasts, residuals
from .scatters import regressions, scatters
from .search import criteria, traces

__all__ = ["Chart", "Estimates", "Fitted", "as_figure", "as_image", "charts", "criteria", "traces"]


def charts(estimates: Estimates, fitted: Fitted | None) -> list[Chart]:
    """Those of the data, if there are any, and then those of the parameters."""
    of_data = (series, forecasts, state_densities, trajectories, class_probabilities, regressions, scatters)
    kinds = (*of_data, distributions, residuals, response_curves, group_effects)
    found = [chart for kind in kinds for chart in kind(fitted)] if fitted else []
    return found + [chart for kind in (profiles, transitions, loadings) for chart in kind(estimates)]
