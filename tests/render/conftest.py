"""Small models of every kind, derived once."""

from functools import cache
from pathlib import Path

import pytest

from symem.derive import derive
from symem.derive.derivation import Gaps
from symem.model import check_model
from tests.generator.models import random_recipe

MIXTURE = "dim N\ndim K = 2\nparam w[K] : simplex\nlatent z[i in N] ~ Categorical(w)\n"
WIDE = range(1, 31)

MODELS = {
    "coins": """
        dim N
        param pi, p, q : probability
        latent z[i in N] ~ Bernoulli(pi)
        observed y[i in N] ~ Bernoulli(p if z[i] == 1 else q)""",
    "normal": f"""{MIXTURE}
        param mu[K] : real
        param sigma[K] : positive
        observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])""",
    "full": f"""{MIXTURE}
        dim D
        param mu[K, D] : real
        param Sigma[K, D, D] : covariance
        observed x[i in N, D] ~ MultivariateNormal(mu[z[i]], Sigma[z[i]])""",
    "regressions": f"""{MIXTURE}
        input x[N] : real
        param a[K], b[K] : real
        param sigma : positive
        observed y[i in N] ~ Normal(a[z[i]] + b[z[i]] * x[i], sigma)""",
    "shared_slope": f"""{MIXTURE}
        input x[N] : real
        param a[K], b : real
        observed y[i in N] ~ Normal(a[z[i]] + b * x[i], 1)""",
    "wide": f"""{MIXTURE}
        input {", ".join(f"covariate{n}[N]" for n in WIDE)} : real
        param a[K], {", ".join(f"b{n}[K]" for n in WIDE)} : real
        observed y[i in N] ~ Normal(a[z[i]] + {" + ".join(f"b{n}[z[i]] * covariate{n}[i]" for n in WIDE)}, 1)""",
    "gamma": f"""{MIXTURE}
        param a[K], b[K] : positive
        observed x[i in N] ~ Gamma(a[z[i]], b[z[i]])""",
    "prior": f"""{MIXTURE}
        density Rayleigh(x : positive | s : positive) = x / s^2 * exp(-x^2 / (2 * s^2))
        param s[K], c : positive
        prior w ~ Dirichlet(2)
        fix c = 3
        observed x[i in N] ~ Rayleigh(s[z[i]])
        observed y[i in N] ~ Poisson(c)""",
    "alleles": """
        dim N
        dim Allele = ["A", "B", "O"]
        dim Type = ["A", "B", "AB", "O"]
        const kind[Allele, Allele] : Type = [["A", "AB", "A"], ["AB", "B", "B"], ["A", "B", "O"]]
        param p[Allele] : simplex
        latent mother[i in N] ~ Categorical(p)
        latent father[i in N] ~ Categorical(p)
        observed blood[i in N] = kind[mother[i], father[i]]""",
    "inflated": """
        dim N, P
        input x[N, P] : real
        param g[P] : real
        param rate : positive
        latent z[i in N] ~ Bernoulli(logistic(x[i] @ g))
        observed y[i in N] ~ Delta(0) if z[i] == 1 else Poisson(rate)""",
    "inflated_mixture": f"""{MIXTURE}
        param pi : probability
        param rate[K] : positive
        latent none[i in N] ~ Bernoulli(pi)
        observed y[i in N] ~ Delta(0) if none[i] == 1 else Poisson(rate[z[i]])""",
    "occupancy": """
        dim N, J
        param psi, theta, p : probability
        latent z[i in N] ~ Bernoulli(psi)
        latent a[i in N, j in J] ~ Bernoulli(z[i] * theta)
        observed y[i in N, j in J] ~ Binomial(4, a[i, j] * p)""",
    "p_values": """
        dim N
        param q : probability
        param a : positive
        latent z[i in N] ~ Bernoulli(q)
        observed p[i in N] ~ Beta(a, 1) if z[i] == 1 else Uniform(0, 1)""",
    "wider_outliers": """
        dim N
        param mu : real
        param q : probability
        latent z[i in N] ~ Bernoulli(q)
        observed y[i in N] ~ Normal(mu, 3 if z[i] == 1 else 1)""",
    "half_normal": """
        dim N
        param s : positive
        latent u[i in N] ~ Normal(0, s) truncated below 0
        observed y[i in N] ~ Normal(-u[i], 1)""",
    "shared_frailty": """
        dim N, G
        input g[N] : G
        input x[N], d[N] : real
        param k, rate : positive
        param b : real
        latent u[j in G] ~ Gamma(k, k)
        observed t[i in N] ~ Exponential(u[g[i]] * rate * exp(b * x[i])) censored right if d[i] == 0""",
    "raters": """
        dim N, Item, Rater, Label
        dim K = 2
        input item[N] : Item
        input rater[N] : Rater
        param w[K], p[Rater, K, Label] : simplex
        latent z[s in Item] ~ Categorical(w)
        observed y[n in N] ~ Categorical(p[rater[n], z[item[n]]])""",
    "hmm": """
        dim T
        dim K = 2
        param pi[K], A[K, K] : simplex
        param lambda[K] : positive
        latent z[t in T] ~ Categorical(pi if first(t) else A[z[t-1]])
        observed y[t in T] ~ Poisson(lambda[z[t]])""",
    "hmm_mixture": """
        dim Unit
        dim T by unit
        dim K = 2
        dim C = 2
        input unit[T] : Unit
        param w[C], pi[K], A[C, K, K] : simplex
        param p[K] : probability
        latent kind[j in Unit] ~ Categorical(w)
        latent z[t in T] ~ Categorical(pi if first(t) else A[kind[unit[t]], z[t-1]])
        observed y[t in T] ~ Bernoulli(p[z[t]])""",
    "slopes": """
        dim N, S
        dim E = 2
        input subject[N] : S
        input x[N] : real
        param beta[E] : real
        param G[E, E] : covariance
        param sigma : positive
        latent b[s in S, E] ~ MultivariateNormal(beta, G)
        observed y[i in N] ~ Normal(b[subject[i]] @ [1, x[i]], sigma)""",
    "student_mixture": f"""{MIXTURE}
        param mu[K] : real
        param nu : positive
        latent u[i in N] ~ Gamma(nu / 2, nu / 2)
        observed x[i in N] ~ Normal(mu[z[i]], 1 / sqrt(u[i]))""",
    "state_space": """
        dim T, D
        dim Q = 2
        param A[Q, Q], C[D, Q] : real
        param psi[D] : positive
        latent x[t in T, Q] ~ MultivariateNormal(0 if first(t) else A @ x[t-1], identity(Q))
        observed y[t in T, D] ~ MultivariateNormal(C @ x[t], diag(psi))""",
    "walk": """
        dim T
        param q : positive
        latent x[t in T] ~ Normal(0 if first(t) else x[t-1], q)
        observed y[t in T] ~ Normal(x[t], 1)""",
    "items": """
        dim N, J
        param a[J], b[J] : real
        latent u[i in N] ~ Normal(0, 1)
        observed y[i in N, j in J] ~ Bernoulli(logistic(a[j] * u[i] + b[j]))""",
    "tobit": """
        dim N
        param mu : real
        param sigma : positive
        observed y[i in N] ~ Normal(mu, sigma) censored left if y[i] == 0""",
    "survival": """
        dim N
        input d[N] : count
        param k, s : positive
        observed t[i in N] ~ Weibull(k, s) censored right if d[i] == 0""",
    "missing": """
        dim N, D
        param mu[D] : real
        param Sigma[D, D] : covariance
        observed x[i in N, D] ~ MultivariateNormal(mu, Sigma)""",
    "taken": """
        dim N
        dim Q = 2
        param r[Q] : simplex
        param theta[Q], lambda[Q], t, pi, mu, μ : real
        input k[N], p[N] : real
        latent z[i in N] ~ Categorical(r)
        observed y[i in N] ~ Normal(theta[z[i]] + t * k[i], 1)
        observed x[i in N] ~ Normal(lambda[z[i]] + pi * p[i], 1)
        observed e[i in N] ~ Normal(mu, exp(μ))""",
    "awkward": """
        model café_中
        dim N
        dim Größe = ["a$b", "}\\input{x}", "<b>%#&_^~`*[x](y)", "日本\x1b[2J"]
        param вес[Größe] : simplex
        param mean_of_the_first_measurement_in_each_class[Größe], _local : real
        fix mean_of_the_first_measurement_in_each_class["a$b"] = 0.25
        latent ζ[i in N] ~ Categorical(вес)
        observed y_1[i in N] ~ Normal(
            mean_of_the_first_measurement_in_each_class[ζ[i]] + (_local if ζ[i] == "}\\input{x}" else 0), 1)""",
}
UNFORESEEN = {
    text.split()[1]: text for text in Path(__file__).with_name("unforeseen.em").read_text("utf-8").split("\n\n")
}


@cache
def _derived(name):
    """A model by its name, or a generated one by its seed."""
    source = random_recipe(name).source if isinstance(name, int) else (MODELS | UNFORESEEN)[name]
    return derive(check_model(source), gaps=Gaps(missing=frozenset("x")) if name == "missing" else None)


@pytest.fixture(scope="session")
def derived():
    """The derivation of a model, by name."""
    return _derived


@pytest.fixture(scope="session")
def model_names():
    return list(MODELS)


@pytest.fixture(params=list(MODELS))
def derivation(request):
    """Each model's derivation in turn."""
    return _derived(request.param)
