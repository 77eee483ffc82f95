"""The limit on BLAS's threads."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, local
from types import SimpleNamespace

import pytest
from threadpoolctl import ThreadpoolController

from symem.backends import threads


def test_the_limit_lasts_until_the_last_of_two_overlapping_passes_ends():
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    before, (first_in, second_in, first_out) = [one.num_threads for one in libraries], (Event() for _ in range(3))

    def counts():
        return {one.num_threads for one in libraries}

    def first(_):
        first_in.set()
        second_in.wait(20)

    def second(_):
        second_in.set()
        first_out.wait(20)
        return counts()

    for library in libraries:
        threads._set_threads(library, 2)
    try:
        with ThreadPoolExecutor(2) as callers:
            one = callers.submit(threads.threaded(1), first, [0])
            first_in.wait(20)
            other = callers.submit(threads.threaded(2), second, [0])
            one.result()
            first_out.set()
            assert other.result() == [{1}]
            assert counts() == {2}
    finally:
        for library, count in zip(libraries, before, strict=True):
            threads._set_threads(library, count)


class LimitedInEachThread(local):
    """As MKL is."""

    internal_api, filepath, num_threads = "mkl", "mkl", 4

    def set_num_threads(self, count):
        self.num_threads = count


def test_a_limit_of_each_thread_reaches_the_pool(monkeypatch):
    library = LimitedInEachThread()
    loaded = SimpleNamespace(lib_controllers=[library], select=ThreadpoolController().select)
    monkeypatch.setattr(threads, "_blas", lambda _: loaded)
    assert threads.threaded(2)(lambda _: library.num_threads, range(8)) == [1] * 8
    assert library.num_threads == 4


def test_results_keep_their_order_and_an_error_on_any_thread_is_raised():
    assert threads.threaded(3)(lambda n: n * n, range(50)) == [n * n for n in range(50)]
    for bad in (0, 1, 49):
        with pytest.raises(ZeroDivisionError):
            threads.threaded(3)(lambda n, bad=bad: 1 / (n - bad), range(50))
