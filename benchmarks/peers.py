"""Each contestant takes a workload and a number of plain EM iterations, and gives (seconds, log-likelihood).

With no iterations it makes its own default fit.
"""

import gc
import pkgutil
import subprocess
import tempfile
import time
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

import symem

parsed = cache(symem.parse)


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def ours(backend, work, n):
    if not n:
        seconds, fit = timed(lambda: symem.parse(work.source).fit(work.data, backend=backend))
        return seconds, fit.loglik
    plain = {"init": work.init, "max_iter": n, "tol": 0, "accelerate": "none", "backend": backend}
    seconds, fit = timed(lambda: parsed(work.source).fit(work.data, **plain, **work.options))
    assert fit.n_iter == n, f"stopped after {fit.n_iter} of {n} iterations"
    return seconds, fit.loglik


def import_everything():
    """All that a fit may import as it goes, so that it is timed as the peers are."""
    stages = ("api", "backends", "derive", "inference", "lower", "model")
    found = (module.name for module in pkgutil.walk_packages(symem.__path__, "symem."))
    libraries = ("scipy.linalg", "scipy.sparse", "sympy.codegen.ast", "sympy.tensor.tensor")
    for name in (*libraries, *(name for name in found if name.split(".")[1] in stages)):
        import_module(name)
    gc.collect()


def scikit_learn(work, n):
    from sklearn.mixture import GaussianMixture

    x, init = work.data["x"].reshape(len(work.data["x"]), -1), work.init
    k, full = len(init["w"]), "Sigma" in init
    start = {
        "weights_init": init["w"],
        "means_init": init["mu"].reshape(k, -1),
        "precisions_init": np.linalg.inv(init["Sigma"]) if full else init["sigma"].reshape(k, -1) ** -2,
        "init_params": "random_from_data",
    }
    options = start | {"max_iter": n, "tol": 0, "reg_covar": 0} if n else {"random_state": 0}
    seconds, fit = timed(lambda: GaussianMixture(k, covariance_type="full" if full else "diag", **options).fit(x))
    return seconds, fit.score(x) * len(x)


def pomegranate(work, n):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    x, init = torch.tensor(work.data["x"][:, None]), {name: torch.tensor(value) for name, value in work.init.items()}
    parts = [
        Normal(m[None], s[None] ** 2, covariance_type="diag") for m, s in zip(init["mu"], init["sigma"], strict=True)
    ]
    model = GeneralMixtureModel(parts, priors=init["w"]).double()

    def iterate():
        for _ in range(n):
            model.summarize(x)
            model.from_summaries()

    return timed(iterate)[0], float(model.log_probability(x).sum())


def stepmix(work, n):
    from stepmix.stepmix import StepMix

    y, init = work.data["y"], work.init
    model = StepMix(len(init["w"]), measurement="binary", verbose=0, progress_bar=0, random_state=0)
    if not n:
        return timed(lambda: model.fit(y))[0], model.score(y) * len(y)
    model.set_params(max_iter=1).fit(y[:1000])
    model.set_parameters({"weights": init["w"], "measurement": {"pis": init["p"]}, "measurement_in": y.shape[1]})

    def iterate():
        for _ in range(n):
            model._m_step(y, np.exp(model._e_step(y)[1]))

    return timed(iterate)[0], model.score(y) * len(y)


def hmmlearn(work, n):
    from hmmlearn.hmm import GaussianHMM

    x, init = work.data["x"][:, None], work.init
    model = GaussianHMM(len(init["mu"]), implementation="scaling", random_state=0)
    if n:
        model.set_params(n_iter=n, tol=-np.inf, init_params="", covars_prior=0, min_covar=0)
        model.startprob_, model.transmat_ = init["start"], init["A"]
        model.means_, model.covars_ = init["mu"][:, None], init["sigma"][:, None] ** 2
    return timed(lambda: model.fit(x))[0], model.score(x)


def in_r(task, work, n):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (work.data | (work.init or {})).items():
            np.asarray(values, dtype=float).tofile(Path(folder) / name)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), task, str(n), folder]
        return tuple(map(float, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()))


mclust, mclust_starts, flexmix = (partial(in_r, task) for task in ("mclust", "mclust_starts", "flexmix"))


def dawid_skene_by_hand(work, n):
    """Whole-array numpy, with `bincount` for every sum over labels."""
    item, rater, label = (work.data[name] for name in ("item", "rater", "label"))
    w, confusion = work.init["w"], work.init["confusion"]
    raters, k, labels = confusion.shape
    cell = rater * labels + label

    def log_joint():
        table = np.log(confusion).transpose(1, 0, 2).reshape(k, -1)
        return np.log(w)[:, None] + np.stack([np.bincount(item, row[cell]) for row in table])

    began = time.perf_counter()
    for _ in range(n):
        joint = log_joint()
        posterior = np.exp(joint - joint.max(0))
        posterior /= posterior.sum(0)
        counts = np.stack([np.bincount(cell, row[item], raters * labels) for row in posterior])
        counts = counts.reshape(k, raters, labels).transpose(1, 0, 2)
        w, confusion = posterior.mean(1), counts / counts.sum(2, keepdims=True)
    return time.perf_counter() - began, logsumexp(log_joint(), axis=0).sum()


def pykalman(work, n):
    from pykalman import KalmanFilter

    x, init = work.data["x"], work.init
    states = len(init["A"])
    model = KalmanFilter(init["A"], init["C"], init["S"], init["R"], None, None, np.zeros(states), np.eye(states))
    estimated = [f"{part}_{kind}" for part in ("transition", "observation") for kind in ("matrices", "covariance")]
    return timed(lambda: model.em(x, n_iter=n, em_vars=estimated))[0], model.loglikelihood(x)


def scikit_learn_factors(work, _):
    from sklearn.decomposition import FactorAnalysis

    x = work.data["x"]
    seconds, fit = timed(lambda: FactorAnalysis(5, random_state=0).fit(x))
    return seconds, fit.score(x) * len(x)


def statsmodels(work, _):
    from statsmodels.regression.mixed_linear_model import MixedLM

    design = np.column_stack([np.ones_like(work.data["x"]), work.data["x"]])
    seconds, fit = timed(lambda: MixedLM(work.data["y"], design, work.data["group"], design).fit(reml=False))
    return seconds, fit.llf


def statsmodels_trend(work, _):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = work.data["y"]
    seconds, fit = timed(lambda: UnobservedComponents(y, "local linear trend").fit(disp=False))
    # Its first state has a variance of 1e6, as ours has, but it leaves the first two terms out of its total.
    return seconds, UnobservedComponents(y, "local linear trend", loglikelihood_burn=0).loglike(fit.params)
