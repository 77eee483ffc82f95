"""The whole script: its imports and helpers, `unpack`, `e_step`, `m_step`, `loglik` and `fit`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from sympy import Expr, S, sqrt

from ...algebra.nodes import total, variables
from ...derive import Derivation
from ...model.cuts import is_piece
from ...runtime.schema import TABLE
from ..quoting import docstring
from .carrying import CONVERGED_Q, old_q
from .e_step import Equations
from .layout import WIDTH, Assign, Statement, Suite, dict_lines, lines_of, names_assigned, names_read, needed
from .library import library_names, preamble
from .m_step import update_statements
from .printer import ArrayPrinter
from .reading import Reader
from .scope import Scope

_OWN_NAMES = (
    "data old params stats init max_iter tol trace converged posterior derived name level "
    "unpack e_step m_step converged_q loglik fit"
)
_EVIDENCE = "with the terms left out above"
_QUIET = '@np.errstate(all="ignore")'
_UNSOUND = 'raise ValueError(f"the log-likelihood is not finite after {len(trace) - 1} iterations")'


def plain_script(derivation: Derivation, settings: Mapping[str, float]) -> str:
    """The script's text. `settings` are the sizes and consts that replace the model's own."""
    functions = "\n\n\n".join(_Script(derivation, settings).functions())
    kind, name = "Variational EM" if derivation.objective == "elbo" else "EM", derivation.model.schema.name
    bound = " Its loglik is a lower bound." * (derivation.objective == "elbo")
    heading = docstring(f"{kind} for the model {name}, written by symem. Call fit(data, init).{bound}")
    return f"{heading}\n\n{preamble(functions)}\n\n\n{functions}\n"


class _Script:
    """Each function's statements are written first, since `unpack` and `e_step` return only what the others read."""

    def __init__(self, derivation: Derivation, settings: Mapping[str, float]) -> None:
        counting = ("terms", "prior_mass", "e_step_with") if derivation.counts else ()
        self._scope = scope = Scope(derivation, [*_OWN_NAMES.split(), *counting, *library_names()])
        self._derivation, self._printer = derivation, ArrayPrinter(scope)
        self._params = [var for var in derivation.model.variables.values() if var.role == "param"]
        self._updates = [line for update in scope.printed.steps for line in update_statements(scope, update)]
        self._updates = needed(self._updates, map(scope.array, self._params))
        self._summaries = dict(self._posterior())
        self._prior = self._printer.code(scope.printed.expression(derivation.log_prior)).text
        quantities = derivation.model.derived.items()
        self._derived = {name: self._printer.code(S(each.value), each.axes).text for name, each in quantities}
        texts = (*self._summaries.values(), *self._derived.values(), self._prior)
        self._fit_reads = names_read([Assign("return", text) for text in texts])
        evidence = scope.printed.expression(total(derivation.evidence.value, *derivation.evidence.target.positions))

        equations, later = Equations(scope, derivation.stages), {*names_read(self._updates), *self._fit_reads}
        kept = variables(evidence) | {ref.var for ref in derivation.carried}
        wanted = [var for var in equations.arrays if var in kept or scope.is_named(var, later)]
        designs = equations.of_data(wanted)
        self._reading = [*Reader(scope, settings).statements(), *equations.statements(designs)]
        self._expectations = [*old_q(scope), *equations.statements(wanted, designs)]
        self._expectations.append(Assign("loglik", self._printer.code(evidence).text, _EVIDENCE))
        if derivation.counts:
            masses = sum(total(one.value, *one.target.positions) for one in derivation.counts.values())
            code = self._printer.code(scope.printed.expression(masses))
            self._expectations.append(Assign("prior_mass", code.text, "the log of the priors' share in these terms"))
        # A size that the E-step finds for itself, such as a number of nodes, is passed on with its arrays.
        found = set(names_assigned(self._expectations)) - {"loglik"}  # to an update, that is the function
        self._stats = [name for name in (*names_read(self._updates), *self._fit_reads) if name in found]
        self._stats += [scope.array(ref.var) for ref in derivation.carried]

        read = {*names_read(self._expectations), *names_read(self._updates), *self._fit_reads}
        read |= set(map(scope.array, self._params))
        self._unpacked = [name for name in names_assigned(self._reading) if name in read]
        self._unpacking = self._unpack('stats["terms"]')

    def _unpack(self, terms: str) -> Statement:
        return Assign(_targets(self._unpacked), f"unpack(data, params{f', {terms}' * bool(self._derivation.counts)})")

    def _posterior(self) -> Iterator[tuple[str, str]]:
        """For each latent: its probabilities with the states last, or its mean and standard deviation."""

        def text(value: Expr, indices: Sequence[Expr]) -> str:
            code = self._printer.code(self._scope.printed.expression(value), tuple(indices))
            return code.text + "[0]" * (indices[0].dim == TABLE)

        for summary in (
            summary
            for summary in self._derivation.summaries
            if summary.var.role == "latent" and not is_piece(summary.var)
        ):
            *axes, plate = summary.indices
            if "probability" in summary.values:
                yield summary.var.name, text(summary.values["probability"], [plate, *axes[1:], axes[0]])
            else:
                mean, sd = (text(v, [plate, *axes]) for v in (summary.values["mean"], sqrt(summary.values["variance"])))
                yield summary.var.name, f"dict(mean={mean}, sd={sd})"

    def functions(self) -> Iterator[str]:
        is_bound, counts = bool(self._derivation.carried), bool(self._derivation.counts)
        arrays = {name: name for name in ("loglik", *("terms", "prior_mass") * counts, *self._stats)}
        params = {var.name: self._scope.array(var) for var in self._params}
        checks, given = needed(self._reading, self._unpacked), f"data, params{', terms' * counts}"
        yield self._function(f"unpack({given})", [*checks, Assign("return", _targets(self._unpacked))])
        e_step = [self._unpack("terms"), *self._expectations, *dict_lines("return", arrays)]
        yield f"{_QUIET}\n" + self._function(f"e_step{'_with' * counts}({given}{', old=None' * is_bound})", e_step)
        if counts:
            yield self._function("e_step(data, params)", [Assign("return", "enough_terms(e_step_with, data, params)")])
        m_step = [self._unpacking, *self._taken(names_read(self._updates)), *self._updates]
        yield f"{_QUIET}\n" + self._function("m_step(data, params, stats)", [*m_step, *dict_lines("return", params)])
        if is_bound:
            yield self._function("converged_q(data, params)", CONVERGED_Q)
        height = f'{"converged_q" if is_bound else "e_step"}(data, params)["loglik"]'
        yield self._function("loglik(data, params)", [Assign("return", height)])
        may_warn = any("/" in text or "np.log" in text for text in (self._prior, *self._summaries.values()))
        yield f"{_QUIET}\n" * may_warn + self._function("fit(data, init, max_iter=10000, tol=1e-9)", self._fit(params))

    def _taken(self, read: Mapping[str, None]) -> list[Statement]:
        names = [name for name in dict.fromkeys(self._stats) if name in read]
        value = ", ".join(f'stats["{name}"]' for name in names)
        if len(value) > WIDTH * 2 // 3:
            value = f"(stats[name] for name in {tuple(names)})"
        return [Assign(", ".join(names), value)] if names else []

    def _fit(self, params: Mapping[str, str]) -> list[Statement]:
        has_prior, has_fixes = self._derivation.log_prior != 0, bool(self._derivation.fixes)
        is_bound = bool(self._derivation.carried)
        loop: list[Statement] = [Assign("stats", f"e_step(data, params{', stats' * is_bound})")]
        if has_prior:
            loop += [self._unpacking, Assign(self._scope.own("log_prior"), self._prior)]
        loop += [
            Suite('trace.append(stats["loglik"]' + f" + {self._scope.own('log_prior')}" * has_prior + ")"),
            Suite("if not abs(trace[-1]) < 1e60:", [Suite(_UNSOUND)]),
            Suite(
                "if len(trace) > max_iter or (len(trace) > 1 and abs(trace[-1] - trace[-2]) < tol):", [Suite("break")]
            ),
            Assign("params", "m_step(data, params, stats)"),
        ]
        ending: list[Statement] = [self._unpacking] * (
            has_fixes or not self._fit_reads.keys().isdisjoint(self._unpacked)
        )
        ending += [*dict_lines("params", params)] * has_fixes
        result = {"params": "params", "loglik": 'stats["loglik"]', "trace": "np.array(trace)", "posterior": "posterior"}
        taken = {name: f'stats["{name}"]' for name in self._stats}
        summaries = {latent: taken.get(text.strip("()"), text) for latent, text in self._summaries.items()}
        posterior = dict_lines("posterior", summaries)
        ending += [*self._taken(names_read(posterior)), *posterior]
        if self._derived:
            ending += dict_lines("derived", self._derived)
            result["derived"] = "derived"
        start = Assign("params, trace" + ", stats" * is_bound, "init, []" + ", converged_q(data, init)" * is_bound)
        return [start, Suite("while True:", loop), *ending, *dict_lines("return", result)]

    def _function(self, signature: str, body: Sequence[Statement]) -> str:
        lines = lines_of([Suite(f"def {signature}:", list(body))], self._scope.names.local().new)
        return "\n".join(lines).rstrip()


def _targets(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) != 1 else f"({names[0]},)"
