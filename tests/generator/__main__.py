"""Try many generated models: `python -m tests.generator 0..999`, or seeds one by one, with `--show` for their text."""

import argparse
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_limits

from tests.generator.models import random_recipe
from tests.generator.trial import Trial


def attempt(seed):
    """The fault, if any; the checks that the oracle could not settle; and the seconds of CPU time."""
    began, trial, fault = time.process_time(), None, ""
    try:
        with threadpool_limits(1):
            trial = Trial(seed)
            trial.run()
    except AssertionError as error:
        fault = str(error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
    return " ".join(fault.split())[:400], set(trial.undecided if trial else ()), time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    ranges = [[int(end) for end in text.split("..")] for text in options.seeds]
    seeds = [seed for ends in ranges for seed in range(ends[0], ends[-1] + 1)]
    if options.show:
        return print(*(f"# seed {seed}\n{random_recipe(seed).source}" for seed in seeds), sep="\n")
    failed, undecided = 0, Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, (fault, unsettled, seconds) in zip(seeds, pool.map(attempt, seeds), strict=True):
            features = ", ".join(sorted(random_recipe(seed).features))
            print(f"{'FAIL' if fault else 'ok  '} {seed} ({seconds:.1f} s) [{features}] {fault}", flush=True)
            failed, undecided = failed + bool(fault), undecided + Counter(unsettled)
    print(f"{len(seeds) - failed} of {len(seeds)} models hold. The oracle left these open: {dict(undecided)}")
    return sys.exit(failed > 0)


if __name__ == "__main__":
    main()
