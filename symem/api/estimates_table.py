"""The estimates as labelled tables. Names and levels are always `Text`, which rich never reads as markup."""

import io
import math
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import product

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..inference.lasting_latents import loaded_latents
from ..runtime.domains.registry import DOMAINS
from ..runtime.schema import TABLE, Array, Schema, Variable
from .result_file import Result
from .text import printable
from .uncertainty import absent_of, error_rows, labels_of, reported, shown_value

_MOST_ROWS = 60
_WIDEST = 100  # characters; a wider table is turned, or given a line for each entry
_SAME_OBJECTIVE = 1e-3


def estimates_text(result: Result, schema: Schema) -> str:
    sink = io.StringIO()
    # In a narrow console rich would cut numbers short.
    console = Console(file=sink, width=10_000, color_system=None, force_jupyter=False)
    for table in estimate_tables(result, schema):
        console.print()
        console.print(table)
    return "\n".join([*map(printable, summary_lines(result, schema)), *map(str.rstrip, sink.getvalue().splitlines())])


def estimate_tables(result: Result, schema: Schema, whole: bool = False) -> Iterator[Table]:
    """Long ones are cut short, unless they are wanted `whole`."""
    most = sys.maxsize if whole else _MOST_ROWS
    yield from _latent_tables(result, schema, most)
    yield from (_error_tables if result.get("stderr") else _tables)(result, schema, most)


def objective_words(result: Result, restricted: bool = False) -> str:
    """What a result's `loglik` is."""
    return "lower bound on the " * (result.get("objective") == "elbo") + "restricted " * restricted + "log-likelihood"


def summary_lines(result: Result, schema: Schema) -> Iterator[str]:
    yield f"{result['name']}: " + ", ".join(f"{dim} = {size}" for dim, size in result["dims"].items())
    objective, count = result["trace"][-1], result["n_iter"]
    has_prior = not math.isclose(objective, result["loglik"], rel_tol=1e-8, abs_tol=1e-8)
    kind = objective_words(result, any(latent.family == "Flat" for latent in schema.having("latent")))
    heights = f"{kind} {result['loglik']:.4f}" + (f" ({objective:.4f} with the log prior)" * has_prior)
    yield f"{heights}, {'converged' if result['converged'] else 'stopped'} after {count} iteration{'s' * (count != 1)}"
    count = result["n_params"]
    rough = " (approximate: from the bound)" * (result.get("objective") == "elbo")
    adjusted = "" if result.get("adjusted_bic") is None else f", adjusted BIC {result['adjusted_bic']:.4f}"
    yield f"{count} parameter{'s' * (count != 1)}, AIC {result['aic']:.4f}, BIC {result['bic']:.4f}{adjusted}{rough}"
    if result.get("bic_units") is not None and result.get("n_units") != result.get("n_rows"):
        yield f"BIC {result['bic_units']:.4f} on the {result['n_units']:.10g} independent units"
    if held := (result.get("first_step") or {}).get("held"):
        yield f"held at the first step's estimates: {', '.join(held)}" + "; the errors allow for that" * (
            "stderr" in result
        )
    if plate := result.get("weights_repeat"):
        yield f"a weight repeats its {'row within the groups' if plate == schema.rows else f'whole {plate}'}"
    starts = result["starts"]
    if len(starts) > 1:
        reached = [s["objective"] is not None and s["objective"] >= objective - _SAME_OBJECTIVE for s in starts]
        others = Counter(start["status"] for start, best in zip(starts, reached, strict=True) if not best)
        notes = [f"; {others[key]} {key.replace('_', ' ')}" for key in ("set_aside", "discarded") if others[key]]
        yield f"{sum(reached)} of {len(starts)} starts reached this value" + "".join(notes)


def _latent_tables(result: Result, schema: Schema, most: int) -> Iterator[Table]:
    """The continuous latents that stand where parameters would: the flat ones, and those that all rows share."""
    saved, names, rows = loaded_latents(schema, result), [], []
    for latent in (schema.variables[name] for name, found in saved.items() if "mean" in found):
        if latent.family == "Flat" or schema.plate_of(latent) == TABLE:
            mean, sd = saved[latent.name]["mean"], saved[latent.name]["sd"]
            labels = [
                result["levels"].get(d) or [*map(str, range(n))] for d, n in zip(latent.dims, mean.shape, strict=True)
            ]
            names += [f"{latent.name}[{', '.join(at)}]" if at else latent.name for at in product(*labels)]
            rows.append(np.strings.mod("%.6g", np.stack([mean.ravel(), sd.ravel()], axis=1)))
    if names:
        yield _grid(["latent"], [names, ["mean", "sd"]], np.concatenate(rows), most)


def _tables(result: Result, schema: Schema, most: int) -> Iterator[Table]:
    """Scalars share a table, and so do vectors over one dim. Any other parameter has its own."""
    groups: dict[tuple[str, ...] | str, list[Variable]] = {}
    for param in reported(schema):
        groups.setdefault((param.role, *param.dims) if len(param.dims) < 2 else param.name, []).append(param)
    for params in groups.values():
        names, dims = [param.name for param in params], tuple("entry" if d[0] == "#" else d for d in params[0].dims)
        labels = labels_of(result, params[0])
        cells = [_formatted(shown_value(result, param), param.domain) for param in params]
        cells = [np.where(absent_of(result, name), "", each) for name, each in zip(names, cells, strict=True)]
        if not dims:
            yield _grid(
                ["parameter" if params[0].role == "param" else "derived"],
                [names, ["estimate"]],
                np.stack(cells)[:, None],
                most,
            )
        elif len(dims) == 1:
            yield _grid([dims[0]], [labels[0], names], np.stack(cells, axis=1), most)
        else:
            yield _array_grid(names[0], dims, labels, cells[0], most)


def _error_tables(result: Result, schema: Schema, most: int) -> Iterator[Table]:
    """A line for each entry. All share a table, unless they are many."""
    level, method = result["intervals"]["level"], result["intervals"]["method"]
    headings = ["estimate", "std. error", f"{(1 - level) / 2:.1%}", f"{(1 + level) / 2:.1%}", "z", "p"]
    title = {
        "information": "standard errors from the observed information",
        "robust": "robust standard errors",
        "clustered": "standard errors clustered by {cluster}, in {clusters} clusters".format_map(
            {"cluster": "", "clusters": ""} | result["intervals"]
        ),
    }.get(method, f"standard errors from a {method}")
    parts = [error_rows(result, param, most) for param in reported(schema)]
    for group in [parts] if sum(len(cells) for _, cells in parts) <= _MOST_ROWS else ([part] for part in parts):
        names = [name for labels, _ in group for name in labels]
        rows = np.concatenate([cells for _, cells in group])
        width = len(headings) - (0 if (rows[:, -1] != "").any() else 2)
        yield _grid(
            ["parameter"], [names, headings[:width]], rows[:, :width], most, title, shown=np.ones(len(rows), dtype=bool)
        )
        title = ""


def _array_grid(name: str, dims: tuple[str, ...], labels: list[list[str]], cells: Array, most: int) -> Table:
    """The last axis that fits runs across the page."""
    widest_cell = int(np.strings.str_len(cells).max())
    for across in reversed(range(len(dims))):
        down = [axis for axis in range(len(dims)) if axis != across]
        if sum(max(len(label), widest_cell) + 3 for label in labels[across]) <= _WIDEST:
            title = f"{name}[{', '.join(dims)}], with {dims[across]} across"
            axes = [*down, across]
            return _grid([dims[n] for n in down], [labels[n] for n in axes], cells.transpose(axes), most, title)
    return _grid(list(dims), [*labels, [name]], cells[..., None], most)


def _grid(
    headings: list[str], labels: list[list[str]], cells: Array, most: int, title: str = "", shown: Array | None = None
) -> Table:
    """A row for each entry of the leading axes of `cells` that is `shown` or not empty, and a column for the last."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, title_justify="left", caption_justify="left")
    for heading in headings:
        table.add_column(Text(printable(heading)))
    for label in labels[-1]:
        table.add_column(Text(printable(label)), justify="right")
    places = np.argwhere(shown if shown is not None else (cells != "").any(axis=-1))
    for at in map(tuple, places[:most].tolist()):
        row = [labels[axis][position] for axis, position in enumerate(at)] + cells[at].tolist()
        table.add_row(*(Text(printable(cell)) for cell in row))
    hidden = len(places) - most
    caption = f"and {hidden} more rows, in the JSON result" if hidden > 0 else ""
    table.title, table.caption = Text(title) or None, Text(caption) or None
    table.min_width = max(len(title), len(caption))
    return table


def _formatted(values: Array, domain: str) -> Array:
    """Six digits, and more where the values share their first ones, as times do."""
    if DOMAINS[domain].is_share:
        return np.strings.mod(np.where((values > 0) & (values < 1e-4), "%.1e", "%.6f"), values)
    defined = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    largest, spread = np.abs(defined).max(), np.ptp(defined)
    digits = max(6, min(4 + int(math.log10(largest / spread)), 13)) if spread > 1e-13 * largest else 6
    whole = len(str(int(largest))) if largest < 1e15 else 0
    return np.where(np.isnan(values), "undefined", np.strings.mod(f"%.{max(digits, whole)}g", values))
