"""Try many generated models: `python -m tests.generator 0..999`, or seeds one by one, with `--show` for their text."""

import argparse
import gc
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from threadpoolctl import threadpool_limits

from tests.generator.models import random_recipe
from tests.generator.trial import Trial


class TooSlow(BaseException):
    """Not an Exception, so that nothing in a fit can catch it."""


def _give_up(*_):
    raise TooSlow


def attempt(seed, limit):
    """The result; the fault, if any; the checks that the oracle could not settle; and the seconds of CPU time."""
    began, trial, result, fault = time.process_time(), None, "ok", ""
    signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            trial = Trial(seed)
            trial.run()
    except TooSlow:
        result, fault = "slow", f"after {', '.join(trial.finished if trial else ()) or 'no check'}"
    except AssertionError as error:
        result, fault = "FAIL", str(error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        result, fault = "FAIL", f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
    signal.setitimer(signal.ITIMER_PROF, 0)
    return result, " ".join(fault.split())[:400], set(trial.undecided if trial else ()), time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=float, default=0, help="seconds of CPU time after which a model is left open")
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    ranges = [[int(end) for end in text.split("..")] for text in options.seeds]
    seeds = [seed for ends in ranges for seed in range(ends[0], ends[-1] + 1)]
    if options.show:
        return print(*(f"# seed {seed}\n{random_recipe(seed).source}" for seed in seeds), sep="\n")
    results, undecided = Counter(), Counter()
    gc.freeze()
    gc.set_threshold(100_000)  # sympy makes many objects, and few cycles
    with ProcessPoolExecutor(options.jobs) as pool:
        attempts = pool.map(partial(attempt, limit=options.limit), seeds)
        for seed, (result, fault, unsettled, seconds) in zip(seeds, attempts, strict=True):
            features = ", ".join(sorted(random_recipe(seed).features))
            print(f"{result:4} {seed} ({seconds:.1f} s) [{features}] {fault}", flush=True)
            results[result] += 1
            undecided.update(unsettled)
    print(
        f"Of {len(seeds)} models, {results['ok']} hold, {results['FAIL']} fail and {results['slow']} passed the limit."
    )
    print(f"The oracle left these checks open: {dict(undecided)}")
    return sys.exit(results["FAIL"] > 0)


if __name__ == "__main__":
    main()
