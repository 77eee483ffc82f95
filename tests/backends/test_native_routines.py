"""Fused kernels, against an interpreter that works on whole arrays with no cleverness."""

import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce

import numpy as np
import pytest
import sympy
from scipy import special
from sympy import Rational, exp

from symem.algebra import functions, nodes
from symem.algebra.functions import IMPOSSIBLE, log
from symem.algebra.nodes import Both, Choose, Index, Less, Not, Ref, Same, Select, Var, Whole, fresh
from symem.backends.native import jit
from symem.backends.native.stages import native_routine
from symem.backends.native.triangles import TRIANGULAR, with_forms_folded
from symem.lower.steps import Call, Gather, Map, Reduce, Routine, Scatter, read_by, written_by
from symem.runtime.schema import LOG_ZERO

i, g, k, c, d, e = map(fresh, "NGKKDD")

FUNCTIONS = {
    sympy.Add: lambda *xs: reduce(np.add, xs),
    sympy.Mul: lambda *xs: reduce(np.multiply, xs),
    sympy.Pow: np.float_power,
    sympy.exp: np.exp,
    functions.log: lambda x: np.maximum(np.log(x), LOG_ZERO),
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.atan2: np.arctan2,
    sympy.Abs: np.abs,
    functions.LogGamma: lambda x: np.minimum(special.gammaln(x), -LOG_ZERO),
    functions.LogNormalCdf: special.log_ndtr,
    functions.Logistic: special.expit,
    functions.Softplus: partial(np.logaddexp, 0),
    functions.Sign: np.sign,
    nodes.Same: lambda a, b: 1.0 * (a == b),
    nodes.Less: lambda a, b: 1.0 * (a < b),
    nodes.Whole: lambda x: 1.0 * (x == np.floor(x)),
    nodes.Not: lambda x: 1 - x,
    nodes.Both: lambda *xs: reduce(np.multiply, xs),
    nodes.Select: np.where,
    nodes.Choose: lambda at, *options: np.choose(at, options),
}


def evaluate(expr, grid, arrays):
    if isinstance(expr, Ref):
        return arrays[expr.var][tuple(evaluate(at, grid, arrays) for at in expr.positions)]
    if isinstance(expr, Index):
        return grid[expr]
    if not expr.args:
        return LOG_ZERO if expr == IMPOSSIBLE else int(expr) if expr.is_Integer else float(expr)
    return FUNCTIONS[expr.func](*(evaluate(arg, grid, arrays) for arg in expr.args))


def run_step(step, sizes, arrays):
    if isinstance(step, Call):
        return np.cumsum(arrays[step.arguments[0]], axis=-1)
    right = step.operands if isinstance(step, Reduce) else [list(vars(step).values())[1]]
    indices = list(set().union(*(expr.atoms(Index) for expr in [step.target, *right])))
    grid = dict(zip(indices, np.indices([sizes[index.dim] for index in indices]), strict=True))
    values = reduce(np.multiply, [evaluate(expr, grid, arrays) for expr in right])
    *at, values, _ = np.broadcast_arrays(
        *(evaluate(position, grid, arrays) for position in step.target.positions), values, next(iter(grid.values()), 0)
    )
    largest = getattr(step, "largest", False)
    result = np.full([1] + [sizes[dim] for dim in step.target.var.dims], -np.inf if largest else 0.0)
    (np.maximum if largest else np.add).at(result, (np.zeros(values.shape, int), *at), values)
    return result[0].astype(int if step.target.var.domain == "level" else float)


def interpreted(routine):
    @np.errstate(all="ignore")
    def run(sizes, *inputs):
        given = dict(zip(routine.inputs, inputs, strict=True))
        results = []
        for s in range(max([len(given[var]) for var in given if var in routine.batched], default=1)):
            arrays = {var: np.asarray(value[s] if var in routine.batched else value) for var, value in given.items()}
            for step in routine.steps:
                arrays[written_by(step)[0]] = run_step(step, sizes, arrays)
            results.append(arrays)
        outputs = routine.outputs
        return tuple(
            np.stack([r[var] for r in results]) if var in routine.batched else results[0][var] for var in outputs
        )

    return run


class Program:
    """Builds a routine, and random inputs for it."""

    def __init__(self):
        self.inputs, self.steps, self.batched, self.count = [], [], set(), 0

    def array(self, *indices, of=None):
        self.count += 1
        return Var(f"a{self.count}", "temporary", tuple(x.dim for x in indices), "level" if of else "real", of).at(
            *indices
        )

    def data(self, *indices, of=None):
        ref = self.array(*indices, of=of)
        self.inputs.append(ref.var)
        return ref

    def param(self, *indices):
        ref = self.data(*indices)
        self.batched.add(ref.var)
        return ref

    def add(self, step, result):
        self.steps.append(step)
        if self.batched & read_by(step):
            self.batched.add(result.var)
        return result

    def map(self, formula, *indices, of=None):
        target = self.array(*indices, of=of)
        return self.add(Map(target, sympy.sympify(formula)), target)

    def sum(self, operands, *indices, largest=False):
        target = self.array(*indices)
        return self.add(Reduce(target, tuple(operands), largest), target)

    def gather(self, source, *indices):
        target = self.array(*indices, of=source.var.of)
        return self.add(Gather(target, source), target)

    def scatter(self, operand, *positions):
        indices = [at if isinstance(at, Index) else fresh(at.var.of) for at in positions]
        target = self.array(*indices)
        return self.add(Scatter(target.var.at(*positions), operand), target)

    def running_sum(self, operand):
        result = self.array(*operand.positions)
        return self.add(Call((result.var,), "cumsum", (operand.var,)), result)

    def posterior(self, score, unit=i):
        weight, top = self.data(unit), self.sum([score], unit, largest=True)
        scaled = self.map(exp(score - top), k, unit)
        total = self.sum([scaled], unit)
        loglik = self.sum([weight, self.map(top + log(total), unit)])
        r = self.map(scaled * self.map(weight / total, unit), k, unit)
        return r, [loglik, self.sum([r], k)]

    def routine(self, outputs):
        outputs = tuple(ref.var for ref in outputs)
        return Routine("test", tuple(self.inputs), tuple(self.steps), outputs, frozenset(self.batched), ("N", "G"))

    def random_inputs(self, sizes, batch=2):
        rng = np.random.default_rng(0)
        shapes = [[batch] * (var in self.batched) + [sizes[dim] for dim in var.dims] for var in self.inputs]
        return [
            rng.integers(sizes[var.of], size=shape) if var.of else rng.uniform(0.1, 1, shape)
            for var, shape in zip(self.inputs, shapes, strict=True)
        ]


def scalar_mixture(p):
    u = p.map(p.data(i) - p.param(k), k, i)
    r, outputs = p.posterior(p.map(p.param(k) - p.param(k) * u**2, k, i))
    ru = p.map(r * u, k, i)
    return [*outputs, p.sum([ru], k), p.sum([ru, u], k)]


def diagonal_mixture(p):
    u = p.map(p.data(d, i) - p.param(k, d), k, d, i)
    q = p.map(u**2, k, d, i)
    r, outputs = p.posterior(p.map(p.param(k) - p.sum([p.param(k, d), q], k, i), k, i))
    return [*outputs, p.sum([r, u], k, d), p.sum([r, q], k, d)]


def full_mixture(p):
    u = p.map(p.data(d, i) - p.param(k, d), k, d, i)
    v = p.sum([p.param(k, d, e), u.var.at(k, e, i)], k, d, i)
    r, outputs = p.posterior(p.map(p.param(k) - p.sum([v, u], k, i) / 2, k, i))
    ru = p.map(r * u, k, d, i)
    return [*outputs, p.sum([ru], k, d), p.sum([ru, u.var.at(k, e, i)], k, d, e)]


def binary_items(p):
    y = p.data(d, i)
    yes, no = p.sum([p.param(k, d), y], k, i), p.sum([p.param(k, d), p.map(1 - y, d, i)], k, i)
    r, outputs = p.posterior(p.map(p.param(k) + yes + no, k, i))
    return [*outputs, p.sum([r, y], k, d)]


def regressions(p):
    x = p.data(d, i)
    u = p.map(p.data(i) - p.param(k) - p.sum([p.param(k, d), x], k, i), k, i)
    r, outputs = p.posterior(p.map(p.param(k) - p.param(k) * u**2, k, i))
    ru, rx = p.map(r * u, k, i), p.map(r * x, k, d, i)
    squares = [p.sum([ru, u], k), p.sum([rx, x.var.at(e, i)], k, d, e)]
    return [*outputs, p.sum([ru], k), p.sum([ru, x], k, d), p.sum([rx], k, d), *squares]


def raters(p):
    item, rater, rating = p.data(i, of="G"), p.data(i, of="D"), p.data(i, of="K")
    scores = p.scatter(p.gather(p.param(d, k, c).var.at(rater, k, rating), k, i), k, item)
    r, outputs = p.posterior(scores.var.at(k, g), g)
    return [*outputs, r, p.scatter(p.gather(r.var.at(k, item), k, i), rater, k, rating)]


def sequence(p):
    u = p.map(p.data(d, i) - p.param(k, d), k, d, i)
    forward, previous = p.running_sum(p.sum([u, u], k, i)), p.data(i, of="N")
    state = p.map(1 / forward, k, i)
    before = p.gather(state.var.at(c, previous), c, i)
    return [p.sum([before, state], c, k), p.sum([state, u], k, d), p.scatter(u, k, previous), before]


def almost_symmetric(p):
    x, w = p.data(d, i), p.data(i)
    lopsided = p.map(x * p.param(d) * w, d, i)
    through_store = p.map(x * exp(w), d, i)
    return [p.sum([y, x.var.at(e, i)], e, d) for y in (lopsided, through_store, x)]


def odd_shapes(p):
    x, square, level, order = p.data(k, i), p.data(d, e, i), p.data(i, of="K"), p.data(c, of="K")
    spread, chosen = p.map(p.data(i) + 1, k, d, i), p.map(Select(Less(p.data(i), 0.5), level, 0), i, of="K")
    return [
        *(x, chosen, p.sum([spread]), p.sum([spread, x], i), p.sum([p.map(3, k, i)], k), p.sum([square], e, d, i)),
        *(p.sum([p.map(-x, k, i)], k, largest=True), p.sum([square], largest=True), p.sum([p.param(d), x], d)),
        *(p.gather(square.var.at(d, d, i), d, i), p.gather(square.var.at(0, d, i), d, i)),
        *(p.gather(x.var.at(chosen, i), i), p.gather(x.var.at(order, i), c, i), p.gather(order.var.at(level), i)),
        *(p.sum([p.scatter(x, level, i).var.at(k, i), x], i), p.scatter(p.param(), level), p.scatter(x, k, k)),
    ]


def formulas(p):
    x, y, a, level = p.data(k, i), p.data(i), p.param(k), p.data(i, of="K")
    small = Less(y, 0.5)
    written = [
        x**3 / y**2 - sympy.sqrt(x) * y ** Rational(-3, 2) + x**a + 2**y + x**20 + y**-0.3 + sympy.pi / 7,
        sympy.sin(x) + sympy.cos(y * a) + sympy.atan2(x, y - a) + sympy.Abs(x - y) + log(2 * sympy.pi),
        functions.LogGamma(x) + functions.Logistic(x - y) + functions.Softplus(-9 * x) + functions.Sign(x - a),
        Select(Both(small, Not(Same(level, k))), x, k) + Whole(level / 2) + Choose(level, x, a, *range(6)),
        Select(small, IMPOSSIBLE, log(Same(level, 0))),
        functions.LogGamma(level),
        log(x - y),
    ]
    return [p.map(formula, k, i) for formula in written]


PROGRAMS = [scalar_mixture, diagonal_mixture, full_mixture, binary_items, regressions, raters, sequence]
PROGRAMS += [almost_symmetric, odd_shapes, formulas]


def only_calls(routine):
    assert all(isinstance(step, Call) or step.target.var.domain == TRIANGULAR for step in routine.steps)
    return interpreted(routine)


def compiled(write, sizes, fallback=only_calls):
    program = Program()
    routine = program.routine(write(program))
    return program, native_routine(routine, sizes, fallback), interpreted(routine)


def assert_same(results, expected):
    for result, truth in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (truth.shape, truth.dtype)
        np.testing.assert_allclose(result, truth, rtol=1e-12, atol=1e-12)


def check(write, sizes, counts, fallback=only_calls):
    program, native, reference = compiled(write, sizes, fallback)
    for count in counts:
        now = sizes | {"N": count, "G": count // 3 + 1}
        inputs = program.random_inputs(now)
        assert_same(native(now, *inputs), reference(now, *inputs))


@pytest.mark.parametrize("write", PROGRAMS)
def test_kernels_agree_with_the_interpreter_for_any_row_count(write):
    check(write, {"K": 3, "D": 7}, [0, 1, 3, 4, 37, 256, 257, 530])


@pytest.mark.parametrize(("classes", "columns"), [(1, 1), (13, 2), (2, 17)])
@pytest.mark.parametrize("write", [full_mixture, binary_items])
def test_tiles_that_do_not_divide_an_axis(write, classes, columns):
    check(write, {"K": classes, "D": columns}, [133])


def test_only_a_quadratic_form_is_folded():
    def bilinear(p):
        u = p.data(d, i)
        return [p.sum([p.sum([p.param(d, e), u.var.at(e, i)], d, i), p.data(d, i)], i)]

    for write, folds in ((full_mixture, 1), (bilinear, 0)):
        program, sizes = Program(), {"K": 2, "D": 9}
        routine = program.routine(write(program))
        assert len(with_forms_folded(routine, sizes).steps) == len(routine.steps) + folds
        check(write, sizes, [37])


def test_a_table_that_is_too_large_for_the_cache():
    check(raters, {"K": 30, "D": 1200}, [300])


@pytest.mark.parametrize(("write", "classes", "columns"), [(binary_items, 29, 401), (full_mixture, 3, 41)])
def test_totals_too_many_for_a_vector_each(write, classes, columns):
    check(write, {"K": classes, "D": columns}, [69])


@pytest.mark.parametrize(("lanes", "registers"), [(2, 16), (8, 32)])
def test_other_processors_vector_widths(monkeypatch, lanes, registers):
    monkeypatch.setattr(jit, "host_lanes", lambda: lanes)
    monkeypatch.setattr(jit, "host_registers", lambda: registers)
    check(regressions, {"K": 3, "D": 7}, [1, 7, 8, 301])


def test_steps_with_no_native_form_go_to_the_fallback_and_cheap_arrays_do_not_cross():
    def write(p):
        u = p.map(p.data(d, i) - p.map(log(p.param(k, d)), k, d), k, d, i)
        return [p.sum([p.map(functions.LogNormalCdf(p.sum([u], i)), i), u], k, d)]

    seen = []
    check(write, {"K": 2, "D": 3}, [50], lambda routine: seen.append(routine) or interpreted(routine))
    assert [[step.formula.func for step in routine.steps] for routine in seen] == [[log], [functions.LogNormalCdf]]


def test_an_indicator_is_a_strong_zero():
    def write(p):
        x = p.data(i)
        return [p.map(Less(0, x) * log(x), i)]

    (result,) = compiled(write, {})[1]({"N": 3}, np.array([-1, np.nan, np.e]))
    np.testing.assert_allclose(result, [0, 0, 1])


def test_nan_survives_a_maximum_wherever_it_is():
    def write(p):
        x = p.data(k, i)
        return [p.sum([x], i, largest=True), p.sum([x], k, largest=True)]

    x = np.where(np.eye(3, 9), np.nan, 1.0)
    assert_same(compiled(write, {"K": 3})[1]({"N": 9}, x), [x.max(0), x.max(1)])


def test_a_recomputed_score_cancels_its_maximum_exactly():
    def write(p):
        return p.posterior(p.map(p.data(i) * p.data(k), k, i))[1]

    program, native, _ = compiled(write, {"K": 2})
    x, _, weights = program.random_inputs({"K": 2, "N": 40})
    _, counts = native({"N": 40}, x, np.array([LOG_ZERO, 3 * LOG_ZERO]), weights)
    np.testing.assert_allclose(counts, [weights.sum(), 0])


def test_inputs_may_be_any_view():
    sizes = {"K": 3, "D": 4, "N": 300}
    program, native, reference = compiled(diagonal_mixture, sizes)
    inputs = program.random_inputs(sizes)
    views = [
        lambda a: np.concatenate([a, a, a], axis=-1)[..., a.shape[-1] : 2 * a.shape[-1]],
        np.asfortranarray,
        np.flip,
        lambda a: np.broadcast_to(a[..., :1], a.shape),
        lambda a: a.astype(np.float32).astype(">f8"),
        lambda a: np.frombuffer(b"." + a.tobytes(), offset=1).reshape(a.shape),
    ]
    for view in views:
        assert_same(native(sizes, *map(view, inputs)), reference(sizes, *map(view, inputs)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_nothing_is_read_past_the_last_row():
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE))
    readable, guard = np.split(pages, 2)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    readable[:] = 1
    native = compiled(lambda p: [p.sum([p.data(i)])], {})[1]
    assert [native({"N": count}, readable[-count:])[0] for count in range(1, 300)] == list(range(1, 300))


def test_bad_positions_and_shapes_are_refused():
    sizes = {"K": 3, "D": 2, "N": 20, "G": 4}
    program, native, _ = compiled(raters, sizes)
    for place, bad in [(0, 4), (1, -(2**40)), (2, 2**62)]:
        inputs = program.random_inputs(sizes)
        inputs[place][-1] = bad
        with pytest.raises(IndexError):
            native(sizes, *inputs)
    with pytest.raises(IndexError):
        native(sizes | {"G": 0}, *program.random_inputs(sizes))
    with pytest.raises(ValueError, match="broadcast"):
        native(sizes | {"N": 21}, *program.random_inputs(sizes))


def test_threads_get_the_same_bits():
    sizes = {"K": 3, "D": 5, "N": 5001}
    program, native, _ = compiled(diagonal_mixture, sizes)
    tiles = [[value * (1 + n / 10) for value in program.random_inputs(sizes)] for n in range(4)] * 8
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda inputs: native(sizes, *inputs), tiles))
    np.testing.assert_equal(together, [native(sizes, *inputs) for inputs in tiles])
