"""What the second core gains in `select` and `--bootstrap`, as the time on one thread over that on all."""

import statistics
import warnings

import peers
import workloads

import symem

WORK = workloads.normal_mixture(2000, 3)
MODEL = symem.parse(WORK.source)
JOBS = {
    "fit --bootstrap 200": lambda **options: MODEL.fit(WORK.data, bootstrap=200, **options),
    "select --over K=1..4": lambda **options: symem.select(MODEL, WORK.data, over={"K": range(1, 5)}, **options),
    "select --over K=1,2 --bootstrap 19": lambda **options: symem.select(
        MODEL, WORK.data, over={"K": [1, 2]}, bootstrap=19, **options
    ),
}


def seconds(job, threads):
    return peers.timed(lambda: job(threads=threads))[0]


def main():
    warnings.simplefilter("ignore", symem.SymemWarning)
    print("| job, on 2,000 rows | one thread (s) | all (s) | gain |\n| --- | --- | --- | --- |")
    for name, job in JOBS.items():
        rounds = [[seconds(job, threads) for threads in (1, None)] for _ in range(3)]
        one, every = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {one:.2f} | {every:.2f} | {one / every:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
