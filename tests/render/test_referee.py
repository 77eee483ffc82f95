"""No scaffolding shows in the maths, on models that the printer was not written for."""

import re

import pytest

from symem.render import render
from symem.render.formulas.boxes import Fraction, Letter
from symem.render.formulas.text import spell

MARKS = {
    "a unit vector": r"\((?:0, )+1(?:, 0)*\)ᵀ|\(1(?:, 0)+\)ᵀ",
    "a run of primes": "′′",
    "a power of an indicator": r"\^[(\[]?𝟙",
    "a line that ends with a bare sign": r"(?m)[ΣΠ](?:[ᵢⱼₐ-ₜ]|\[[^\]]*\]) *│?$",
    "an internal name": r"#\w|@\d|Total|Kronecker|Choose\(|Dummy",
    "a lone = 0": r"(?m)^[ │]*= 0[ │]*$",
    "a Hessian left out": "too long to print",
}
EXPECTED = {
    "latent_covariate": ["P = b²/s² + 1", "N b² V", "β ← (Σᵢ 𝔼[xᵢxᵢᵀ])⁻¹ Σᵢ yᵢ 𝔼[xᵢ]", "[1, mᵢ; mᵢ, mᵢ² + V]"],
    "censored_lines": ["= Normal(yᵢ | aₖ + bₖ xᵢ, σ) if yᵢ > 0"],
    "zero_inflated": ["∂²Q / ∂β ∂βᵀ = −Σᵢ (1 − rᵢ) exp(uᵢᵀβ) uᵢuᵢᵀ", "β ← β − s H⁻¹ ∇Q"],
    "probit": ["log (6 − yᵢ)!", "(b − 0.8)²/8", "ηᵢₖ = aₖ + b xᵢ", "φ(ηᵢₖ)", "∂²Q / ∂aₖ² ="],
    "shared_effect": ["a Σᵢ rᵢ + b Σᵢ rᵢ xᵢ = Σᵢ rᵢ yᵢ"],
    "shrunk_lines": [],
    "vector_state": ["Pₜ = CᵀR⁻¹C + S⁻¹", "hₜ = CᵀR⁻¹yₜ"],
    "treatment": [],
    "trend": ["b ← ((1/T)"],
    "noisy_state": ["(mₜ − Amₜ₋₁)ᵀ + Vₜ + AVₜ₋₁Aᵀ − AXₜ − XₜᵀAᵀ]", "(yₜ − Cmₜ)ᵀ + CVₜCᵀ]"],
    "two_lifetimes": ["log Pr[Weibull(2, s) > tᵢ]", "log Exponential(tᵢ* | rate)", "censored and zᵢ = 0, the"],
    "second_order": ["(zₜ₋₂ = j, zₜ₋₁ = k, zₜ = l |", "bₜₖₗ = Normal(yₜ | 0, 5) if t ≤ 2"],
    "moving_average": ["∂ℓ / ∂μ = y₁ − μ", "∂ℓ / ∂θ ="],
    "binned": ["φ("],
    "never_zero": ["/ Pr[Poisson(rateₖ) ≥ 1]"],
}


def without_brackets(text):
    """The text inside each pair of brackets and outside them all, with inner pairs blanked."""
    inner, levels = re.compile(r"[(\[{]([^()\[\]{}]*)[)\]}]"), []
    while found := inner.findall(text):
        levels, text = levels + found, inner.sub("□", text)
    return [*levels, text]


@pytest.mark.parametrize("name", [*EXPECTED, *range(12, 16)])
def test_nothing_that_a_referee_would_mark(derived, name):
    text = render(derived(name))
    assert [mark for mark, pattern in MARKS.items() if re.search(pattern, text)] == []
    flat = " ".join(text.replace("│", "").split())
    assert [formula for formula in EXPECTED.get(name, ()) if formula not in flat] == []
    assert ("Newton's method" in flat) == ("Hessian H" in flat or "Hessian J" in flat)
    levels = without_brackets(re.sub(r"\n[ │]*(?=[/×])", " ", text))
    terms = [term for level in levels for term in re.split(r" [−+=←∼≥≤∝|] |[,;:\n]", level)]
    assert [term for term in terms if term.count("/") > 1] == []
    # Σₖ … 𝟙[k = l] and Σₖ … 𝟙[k = 1] have one term.
    for index, subscript in zip("jkl", "ⱼₖₗ", strict=True):
        assert not re.search(rf"Σ{subscript} [^=+−]*𝟙\[({index} = \w|\w = {index})\]", flat)


def test_a_fraction_of_fractions_has_brackets():
    a, b, c = map(Letter, "abc")
    assert spell(Fraction(Fraction(a, b), c)) == "(a/b) / c"
    assert spell(Fraction(a, Fraction(b, c))) == "a / (b/c)"
