"""A whole default fit of LDA, against scikit-learn's on the same simulated corpus, in one run.

`python benchmarks/topics.py [--scale 0.1]`. Each side is timed from counts in memory to its topics, with its defaults,
and symem's time includes deriving and compiling. Both have the same fixed prior on a document's shares.

The topics of both are scored in one way, by completing held-out documents: the shares are fitted to half of each one's
words, and the perplexity is that of the other half. scikit-learn's time is that of the fewest passes, by either of its
methods, that come within 1% of the best perplexity that it reaches. A last line gives the time within symem's fit at
which its topics had become as good.
"""

import argparse
import os
import resource
import time
import warnings

import numpy as np
from scipy import sparse
from scipy.special import digamma
from sklearn.decomposition import LatentDirichletAllocation

import symem

TOPICS, WORDS, LENGTH, ALPHA = 20, 5000, 200, 0.1
SOURCE = f"""
dim N, Doc, Word
dim K = {TOPICS}
input doc[N] : Doc
param topic[K, Word] : simplex
latent theta[d in Doc, K] ~ Dirichlet({ALPHA})
latent z[n in N] ~ Categorical(theta[doc[n]])
observed word[n in N] ~ Categorical(topic[z[n]])
"""


def corpus(rng, scale):
    """Counts [document, word]: a million tokens to train on, and the two halves of 500 further documents."""
    zipf = 1 / (np.arange(int(WORDS * scale**0.5)) + 10)
    topics = rng.dirichlet(0.1 * len(zipf) * zipf / zipf.sum(), TOPICS)

    def drawn(shares, length):
        return sparse.csr_array(np.array([rng.multinomial(length, own @ topics) for own in shares], dtype=np.int32))

    shares, held = (rng.dirichlet(np.full(TOPICS, ALPHA), n) for n in (int(1e6 * scale / LENGTH), 500))
    train = drawn(shares, LENGTH)
    seen = np.unique(train.indices)
    return train[:, seen], (drawn(held, LENGTH // 2)[:, seen].toarray(), drawn(held, LENGTH // 2)[:, seen].toarray())


def perplexity(counts, halves):
    """From each topic's expected counts of words, with scikit-learn's prior of 1 / K added to each."""
    topics, (first, second) = counts / counts.sum(axis=1, keepdims=True), halves
    shares = np.ones((len(first), TOPICS))
    for _ in range(50):
        odds = np.exp(digamma(shares))
        shares = ALPHA + odds * ((first / (odds @ topics)) @ topics.T)
    chances = shares / shares.sum(axis=1, keepdims=True) @ topics
    return np.exp(-(second * np.log(chances)).sum() / second.sum())


def ours(train, halves, **options):
    """The seconds and the perplexity of a fit; and the seconds that had passed at each iteration."""
    table, passed, began = train.tocoo(), {}, time.perf_counter()

    def watch(progress):
        passed[progress.iteration] = time.perf_counter() - began

    data = {"doc": table.row, "word": table.col}
    fit = symem.parse(SOURCE).fit(data, weights=table.data, progress=watch, **options)
    seconds = time.perf_counter() - began
    return seconds, perplexity(fit.params["topic"] * train.sum() / TOPICS + 1 / TOPICS, halves), passed


def theirs(train, halves, method, passes):
    """The seconds and the perplexity after each pass of one fit."""
    path, spent = [], 0.0

    class Watched(LatentDirichletAllocation):
        def _em_step(self, *arguments, **options):
            nonlocal spent
            began = time.perf_counter()
            super()._em_step(*arguments, **options)
            spent += time.perf_counter() - began
            path.append((spent, self.components_.copy()))

    Watched(TOPICS, doc_topic_prior=ALPHA, learning_method=method, max_iter=passes, random_state=0).fit(train)
    each = len(path) // passes
    return [(seconds, perplexity(counts, halves)) for seconds, counts in path[each - 1 :: each]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--passes", type=int, default=10, help="the most that scikit-learn is given, from 10")
    options = parser.parse_args()
    os.environ["SYMEM_CACHE"] = "off"
    train, halves = corpus(np.random.default_rng(0), options.scale)
    with warnings.catch_warnings(action="ignore"):  # of the fits that are cut short
        *mine, passed = ours(train, halves)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{train.sum():,} tokens in {train.nnz:,} rows. symem's peak memory is {memory:.0f} MB.\n")
        print("| fit | seconds | held-out perplexity | time, as a multiple of symem's whole fit |\n|" + " --- |" * 4)
        rows = {"symem, by default": mine}
        for method in ("batch", "online"):
            path = theirs(train, halves, method, max(options.passes, 10))
            best = min(score for _, score in path)
            count = next(n for n, (_, score) in enumerate(path, 1) if score <= 1.01 * best)
            rows[f"scikit-learn, {method}, its default 10 passes"] = path[9]
            rows[f"scikit-learn, {method}, within 1% of its best, after {count}"] = path[count - 1]
        goal = min(score for name, (_, score) in rows.items() if "scikit" in name)
        for count, seconds in passed.items():
            if (score := ours(train, halves, max_iter=count)[1]) <= goal:
                rows[f"symem, when it first matched the best of those, after {count}"] = seconds, score
                break
    for name, (seconds, score) in rows.items():
        print(f"| {name} | {seconds:.3g} | {score:.1f} | {seconds / mine[0]:.1f}× |")


if __name__ == "__main__":
    main()
