"""Point masses and counts beside densities."""

from collections.abc import Iterable
from dataclasses import replace

from sympy import Expr, S, nan, zoo

from ..algebra.nodes import Both, Less, Not, Ref, conjuncts, free_indices, fresh, has_role, parts_of, total
from ..runtime.schema import COUNTS
from .checked import Branch
from .domains import DISCRETE


def off_atoms(branch: Branch, branches: tuple[Branch, ...], target: Ref) -> Branch:
    """A density's branch, without the values to which another branch gives a point mass.

    Where a latent chooses between the two, such a value came from the point mass with probability 1.
    """
    for atom in (other for other in branches if branch.continuous and not other.continuous):
        guards = conjuncts(S(atom.guard))
        apart = atom.name == "Delta" and S(branch.support).xreplace({target: atom.arguments[0].value}) == 0
        if apart or not has_role(S(atom.guard), "latent"):
            continue
        if has_role(S(atom.support), "latent"):
            there = _for_some_states(Both(atom.support, *(guard for guard in guards if _is_discrete(guard))))
        else:
            there = Both(atom.support, *(guard for guard in guards if not has_role(guard, "latent")))
        branch = replace(branch, support=Both(branch.support, Not(there)))
    return branch


def vanishing_argument(branch: Branch, domains: Iterable[str]) -> int | None:
    """The place of a positive argument that a discrete latent, as a factor, makes 0 or infinite."""
    for n, domain in enumerate(domains):
        value = S(branch.arguments[n].value)
        for latent in (
            ref for ref in _latents(value) if ref.var.domain in DISCRETE and domain in ("positive", "covariance")
        ):
            at_zero = value.xreplace({latent: S.Zero})
            if S(branch.guard).xreplace({latent: S.Zero}) != 0 and (at_zero == 0 or at_zero.has(zoo, nan)):
                return n
    return None


def _latents(expr: Expr) -> list[Ref]:
    return list(dict.fromkeys(part for part in parts_of(expr) if isinstance(part, Ref) and part.var.role == "latent"))


def _is_discrete(condition: Expr) -> bool:
    return all(ref.var.domain in DISCRETE for ref in _latents(condition))


def _for_some_states(condition: Expr) -> Expr:
    states = {ref: fresh(ref.var.of or COUNTS + ref.var.name) for ref in _latents(condition)}
    chosen = condition.xreplace(states)
    return Less(0, total(chosen, *(state for state in states.values() if state in free_indices(chosen))))
