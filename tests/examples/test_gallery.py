"""Each example, copied and fitted with the very command that `symem new` prints, reaches a known optimum."""

import json
import math
import shlex

import pytest
from click.testing import CliRunner

from symem.api.gallery import examples
from symem.cli import main

# The log-likelihood at the optimum, and the independent program or formula that reaches it.
REFERENCES = {
    "abo": (-511.571470, "VGAM 1.1-7, vglm(family = ABO), less the multinomial coefficient"),
    "bayesian_network": (-603.534184, "scipy's BFGS on the sum over each row's completions"),
    "block_model": (-193.531649, "the bound, by variational EM written separately in numpy, and by BayesPy 0.6.6"),
    "bradley_terry": (-248.097917, "R's glm, as a logistic regression on the logs of the skills"),
    "crossed_reml": (-165.430294, "lme4 1.1-31, lmer(diameter ~ (1 | plate) + (1 | sample))"),
    "dawid_skene": (-317.256837, "poLCA 1.6.0.1 with two classes, on the wide table"),
    "factor_analysis": (-3706.540533, "R 4.2.2, factanal(x, 3), converted from its discrepancy"),
    "gaussian_mixture": (-180.185477, "mclust 6.0.0, Mclust(G = 3, modelNames = 'VVV')"),
    "genetic_linkage": (-205.715887, "R's optimize on the likelihood of the four phenotypes"),
    "hidden_markov": (-328.527483, "depmixS4 1.5-1; Zucchini and MacDonald print -328.5275"),
    "isoforms": (-6053.521724, "R's nlminb on the likelihood of the sets of reads"),
    "item_response": (-2658.805114, "mirt 1.41, mirt(data, 1, '2PL', quadpts = 101)"),
    "kalman": (-640.380540, "statsmodels 0.15.0, UnobservedComponents('llevel') with the first state's law given"),
    "latent_classes": (-504.467670, "poLCA 1.6.0.1 with two classes"),
    "lda": (-31919.054183, "the bound of topicmodels 0.2-17, LDA(k = 3, alpha = 0.5, estimate.alpha = FALSE)"),
    "logistic_mixed_model": (-91.983369, "BFGS on 151-point Gauss-Hermite; lme4's glmer has the same estimates"),
    "masked_causes": (-984.692108, "R's nlminb, in the logs of the rates"),
    "missing_cells": (-2326.697383, "norm 1.0-11.1, the density of the observed cells at em.norm's estimates"),
    "mixed_model": (-875.969672, "lme4 1.1-31, lmer(reaction ~ days + (days | subject), REML = FALSE)"),
    "multistate": (-1986.999223, "msm 1.7, msm(qmatrix, ematrix, initprobs = c(1, 0, 0, 0))"),
    "n_mixture": (-587.327297, "scipy's BFGS on the sum over 0 to 199 animals"),
    "nmf": (-287.841474, "R's nlminb on the Poisson likelihood, in the logs of both factors"),
    "old_faithful": (-1034.001750, "mclust 6.0.0, Mclust(G = 2, modelNames = 'V')"),
    "ordinal": (-80.931295, "ordinal 2022.11-16, clmm(link = 'probit', nAGQ = 25)"),
    "poisson_mixture": (-1989.945860, "SQUAREM 2021.1 on a separately written EM map"),
    "prior": (-203.870387, "mclust 6.0.0, me(modelName = 'V') with the same prior"),
    "probit": (-89.998409, "R's glm with a probit link"),
    "regression_mixture": (122.038356, "mixtools 2.0.0, regmixEM(k = 2)"),
    "student_t": (-217.191299, "MASS 7.3-58.2, fitdistr(time, 't', df = 4)"),
    "survival": (-108.524050, "survival 3.5-3, survreg(dist = 'exponential')"),
    "three_coins": (6 * math.log(0.6) + 4 * math.log(0.4), "one Bernoulli, with 6 heads in 10"),
    "tobit": (-705.576223, "AER 1.2-10, tobit"),
    "tomography": (-446.237842, "R's glm, with a Poisson family and the identity link"),
    "turnbull": (-58.060022, "self-consistency written separately in numpy, with the Kuhn-Tucker conditions checked"),
    "user_density": (-5102.336449, "mixtools 2.0.0, expRMM_EM on height^2 / 2, plus the Jacobian"),
    "word_alignment": (-71.233377, "50,000 steps of an EM that was written separately in R"),
    "zero_inflated": (-3351.652020, "pscl 1.5.5, zeroinfl(children ~ 1)"),
}
# At a posterior mode the log-likelihood is not flat, so it is pinned less tightly than at its own maximum.
TOLERANCES = {"prior": 1e-2}


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_example_has_a_reference():
    assert set(examples()) == set(REFERENCES)


@pytest.mark.parametrize("name", REFERENCES)
def test_example_derives_and_reaches_its_reference(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    derive, fit = (shlex.split(line)[1:] for line in run("new", name).splitlines() if line.startswith("  symem "))
    result = json.loads(run(*fit, "--json"))
    updates = json.loads(run(*derive, "--format", "json"))["updates"]

    loglik, source = REFERENCES[name]
    assert result["loglik"] == pytest.approx(loglik, abs=TOLERANCES.get(name, 1e-4)), source
    assert result["converged"]
    assert {update["param"] for update in updates} == set(result["params"])
