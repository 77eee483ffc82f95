"""What a frequency weight repeats. The model decides that, and never the data."""

from dataclasses import replace

from ..model.checked import CheckedModel
from ..runtime.errors import ModelError
from .derivation import Gaps
from .estep.planner import Planner


def with_weight_rule(model: CheckedModel) -> CheckedModel:
    """A weight repeats its largest group. Under a bound it repeats its row, as a count repeats a word in a text."""
    try:
        plan = Planner(model, Gaps()).plan(lambda plan: plan)
    except ModelError:
        return model
    is_bound = any(step.stage.is_factor for step in plan.steps)
    return replace(model, schema=replace(model.schema, repeats_rows=True), cache={}) if is_bound else model
