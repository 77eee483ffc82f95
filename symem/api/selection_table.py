"""A comparison of fits, as a table."""

from typing import Any

from .text import printable

Record = dict[str, Any]

_COLUMNS = {
    "n_params": ("params", "d"),
    "loglik": ("loglik", ".3f"),
    "aic": ("AIC", ".2f"),
    "bic": ("BIC", ".2f"),
    "bic_units": ("BIC (units)", ".2f"),
    "adjusted_bic": ("adj. BIC", ".2f"),
    "icl": ("ICL", ".2f"),
    "relative_entropy": ("rel. entropy", ".3f"),
    "held_out_loglik": ("held out", ".2f"),
    "statistic": ("LR", ".2f"),
    "df": ("df", "d"),
    "chi2_p": ("χ² p", ".3g"),
    "p_value": ("p", ".3g"),
}
_BEST = dict.fromkeys(("aic", "bic", "bic_units", "adjusted_bic", "icl"), min) | {"held_out_loglik": max}


def label_of(record: Record) -> str:
    """Such as "mixture K=2"."""
    return " ".join([record["model"], *(f"{name}={value:g}" for name, value in record["set"].items())])


def selection_columns(table: list[Record]) -> list[list[str]]:
    """Each column's heading and cells, padded to one width."""
    records, counts = list(map(_flattened, table)), {(r["n_rows"], r["n_units"]) for r in table if "n_units" in r}
    # Criteria on the units compare only models that have the same units.
    hidden = {"bic_units", "adjusted_bic"} if len(counts) > 1 else {"bic_units" for a, b in counts if a == b}
    labels = ["model", *(printable(label_of(record)) for record in records)]
    columns = [[label.ljust(max(map(len, labels))) for label in labels]]
    for key, (heading, style) in _COLUMNS.items():
        values = [None if key in hidden else record.get(key) for record in records]
        if known := [value for value in values if value is not None]:
            starred = _BEST[key](known) if key in _BEST else None
            cells = [f"{heading} "]
            cells += ["- " if v is None else format(v, style) + ("*" if v == starred else " ") for v in values]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    return [*columns, ["", *(_remarks(record) for record in records)]]


def _flattened(record: Record) -> Record:
    test = record.get("chi2_test") or {}
    return record | test | {"chi2_p": test.get("p_value"), "p_value": None} | (record.get("lr_test") or {})


def selection_text(table: list[Record], best: int) -> str:
    columns = selection_columns(table)
    heading, *lines = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    return "\n".join([heading, "─" * len(heading), *lines, "", printable(selection_note(table, best))])


def selection_note(table: list[Record], best: int) -> str:
    """The words under the table."""
    note = f"* marks the best in its column. By BIC the best is {label_of(table[best])}."
    kinds = {record["objective"] == "elbo" for record in table if "objective" in record}
    if True in kinds:
        note += " For a fit marked 'lower bound', loglik is only that, so its criteria are approximate."
    return note + " They count against it beside an exact fit." * (len(kinds) > 1)


def _remarks(record: Record) -> str:
    codes = dict.fromkeys(warning["code"].replace("_", " ") for warning in record.get("warnings", ()))
    bound = ["lower bound"] * (record.get("objective") == "elbo")
    bound += ["null on a boundary"] * bool((record.get("chi2_test") or {}).get("on_boundary"))
    return "no fit" if "error" in record else ", ".join([*bound, *codes])
