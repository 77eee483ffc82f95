"""The printed formulas are the ones in the textbooks."""

import json
import re

import pytest

from symem.render import render, stage_text, update_text

TEXTBOOK = {
    "coins": [
        "rᵢ = π Bernoulli(yᵢ | p) / [π Bernoulli(yᵢ | p) + (1 − π) Bernoulli(yᵢ | q)]",
        "π ← (1/N) Σᵢ rᵢ",
        "p ← Σᵢ rᵢ yᵢ / Σᵢ rᵢ",
        "q ← Σᵢ (1 − rᵢ) yᵢ / Σᵢ (1 − rᵢ)",
    ],
    "normal": [
        "rᵢₖ = wₖ Normal(xᵢ | μₖ, σₖ) / Σₗ wₗ Normal(xᵢ | μₗ, σₗ)",
        "Q(θ, θ⁽ᵗ⁾) = Σᵢ Σₖ rᵢₖ [log wₖ − log σₖ − (xᵢ − μₖ)² / (2σₖ²)]",
        "[Q + λ (1 − Σₗ wₗ)] = (1/wₖ) Σᵢ rᵢₖ − λ = 0",
        "μₖ ← Σᵢ rᵢₖ xᵢ / Σᵢ rᵢₖ",
        "σₖ ← √(Σᵢ rᵢₖ (xᵢ − μₖ)² / Σᵢ rᵢₖ)",
    ],
    "full": ["(xᵢ − μₖ)ᵀΣₖ⁻¹(xᵢ − μₖ)", "Σₖ ← Σᵢ rᵢₖ (xᵢ − μₖ)(xᵢ − μₖ)ᵀ / Σᵢ rᵢₖ"],
    "regressions": ["uᵢ = (1, xᵢ)ᵀ", "βₖ = (aₖ, bₖ)ᵀ", "βₖ ← (Σᵢ rᵢₖ uᵢuᵢᵀ)⁻¹ Σᵢ rᵢₖ yᵢ uᵢ"],
    "shared_slope": ["normal equations", "aₖ Σᵢ rᵢₖ + b Σᵢ rᵢₖ xᵢ = Σᵢ rᵢₖ yᵢ"],
    "gamma": ["numeric", "log(aₖ Σⱼ rⱼₖ / Σⱼ rⱼₖ xⱼ) + log xᵢ − ψ(aₖ)] = 0", "bₖ ← aₖ Σᵢ rᵢₖ / Σᵢ rᵢₖ xᵢ"],
    "prior": ["wₖ ← (Σᵢ rᵢₖ + 1) / (K + N)", "sₖ ← √(Σᵢ rᵢₖ xᵢ² / (2 Σᵢ rᵢₖ))", "not estimated"],
    "alleles": ["pₖ ← (1 / (2N)) Σᵢ Σₗ (rᵢₖₗ + rᵢₗₖ)"],
    "inflated": ["Σᵢ [rᵢ − logistic(xᵢᵀg)] xᵢ = 0"],
    "inflated_mixture": ["π ← (1/N) Σᵢ Σₖ rᵢₖ₁"],
    "occupancy": ["rᵢⱼₖₗ = Bernoulli(k | ρᵢ) fᵢⱼₖₗ / Lᵢⱼₖ", "θ ← Σᵢ Σⱼ rᵢⱼ₁₁ / Σᵢ Σⱼ (rᵢⱼ₁₀ + rᵢⱼ₁₁)"],
    "p_values": ["a ← −Σᵢ rᵢ / Σᵢ rᵢ log pᵢ"],
    "wider_outliers": ["μ ← Σᵢ yᵢ (1 − 8rᵢ / 9) / Σᵢ (1 − 8rᵢ / 9)"],
    "half_normal": ["Σᵢ log Normal(uᵢ | 0, s) − N log Pr[Normal(0, s) > 0]", "+ log π]"],
    "shared_frailty": ["Σ[i: dᵢ ≠ 0] xᵢ − #{i: dᵢ ≠ 0} Σᵢ"],
    "raters": ["pⱼₖₗ ← Σ[n: raterₙ = j, yₙ = l] r[itemₙ,k] / Σ[n: raterₙ = j] r[itemₙ,k]"],
    "hmm": [
        "aₜₖ = Σₗ Aₗₖ αₜ₋₁,ₗ if t > 1",
        "αₜₖ = bₜₖ aₜₖ / cₜ",
        "βₜₖ = (1/cₜ₊₁) Σₗ Aₖₗ βₜ₊₁,ₗ bₜ₊₁,ₗ if t < T",
        "πₖ ← γ₁ₖ",
        "Aₖₗ ← Σ[t>1] ξₜₖₗ / Σ[t>1] Σⱼ ξₜₖⱼ",
    ],
    "slopes": [
        "Pₛ = (1/σ²) Σ[i: subjectᵢ = s] uᵢuᵢᵀ + G⁻¹",
        "tr(G⁻¹Vₛ)",
        "G ← (1/S) Σₛ [(mₛ − β)(mₛ − β)ᵀ + Vₛ]",
    ],
    "student_mixture": ["Gamma(αᵢₖ, βᵢₖ)", "𝔼ₖ[log uᵢ] = ψ(αᵢₖ) − log βᵢₖ"],
    "state_space": ["Pₜ = Cᵀ diag(ψ)⁻¹ C + I", "C ← (Σₜ yₜmₜᵀ)(Σₜ 𝔼[xₜxₜᵀ])⁻¹", "𝔼[xₜxₜᵀ] = mₜmₜᵀ + Vₜ"],
    "items": ["approximate", "Σᵢ Σₖ rᵢₖ [yᵢⱼ − logistic(xᵢₖᵀβⱼ)] xᵢₖ = 0"],
    "tobit": ["σ ← √((1/N) Σᵢ [(mᵢ − μ)² + vᵢ])"],
    "missing": ["Σ ← (1/N) Σᵢ [(x̂ᵢ − μ)(x̂ᵢ − μ)ᵀ + Cᵢ]"],
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_textbook_forms(derived, name):
    text = " ".join(render(derived(name)).split())
    assert [formula for formula in TEXTBOOK[name] if formula not in text] == []


def test_nothing_internal_leaks_and_lines_fit(derivation):
    text = render(derivation, proof=True)
    parts = [update_text(derivation, step) for step in derivation.steps]
    parts += [stage_text(derivation, stage) for stage in derivation.stages]
    assert all(parts)
    for part in (text, *parts):
        assert not re.search(r"#\w|@\d|'\d{3}|Total|Kronecker|Within|Choose\(|Dummy|log_joint|message|\0", part)
        assert max(map(len, part.replace("\u0302", "").splitlines())) <= 100


def test_sections_come_in_order_and_the_proof_on_request(derived):
    headings = re.findall(r"^\d\. (.*)", render(derived("normal"), proof=True), re.MULTILINE)
    assert headings == [
        "The model",
        "The complete-data log-likelihood",
        "A lower bound",
        "E-step",
        "The expected log-likelihood",
        "M-step",
        "The algorithm",
        "Why the likelihood rises",
    ]
    assert "Why the likelihood rises" not in render(derived("normal"))


def test_no_latent_reads_as_maximum_likelihood(derived):
    text = render(derived("survival"), proof=True)
    assert "plain maximum likelihood" in text
    assert not re.search("E-step|Jensen|Q", text)


def test_made_up_symbols_avoid_the_users_names(derived):
    text = render(derived("taken"))
    for formula in ("𝒬(Θ, Θ⁽ⁿ⁾)", "r[q] ← (1/N) Σᵢ ρ[i,q]", "ν = N", "ϖ = 3.14159…", "Normal(mu, exp(μ))"):
        assert formula in text


def test_the_same_text_every_time(derived):
    first = render(derived("hmm_mixture"))
    assert render(derived.__wrapped__("hmm_mixture")) == first


def test_a_level_cannot_drive_the_terminal(derived):
    assert "日本<U+001B>[2J" in render(derived("awkward"))


def test_json_has_an_entry_for_each_estimated_parameter(derived):
    record = json.loads(render(derived("gamma"), "json"))
    methods = {update["param"]: update["method"] for update in record["updates"]}
    assert methods == {"w": "closed_form", "a": "numeric", "b": "closed_form"}
    assert record["updates"][0]["latex"] == r"w_{k} \leftarrow \frac{1}{N}\,\sum_{i}\,r_{i k}"
    assert [update["param"] for update in json.loads(render(derived("regressions"), "json"))["updates"]] == list(
        derived("regressions").updates
    )
    assert json.loads(render(derived("prior"), "json"))["fixed"] == ["c"]
