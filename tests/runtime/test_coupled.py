"""The block factorisation, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.runtime.errors import DataError
from symem.runtime.solvers.coupled.factor import Factor
from symem.runtime.solvers.coupled.pattern import Family, Link, Pattern
from symem.runtime.solvers.coupled.schur import Columns

# Each family's (count, size), and each link's families with its number of random pairs, or "in" for nesting.
DESIGNS = {
    "crossed": ([(40, 1), (9, 1)], [(0, 1, 100)]),
    "sparse": ([(90, 2), (60, 1), (1, 2)], [(1, 0, 120), (0, 2, "in"), (1, 2, "in")]),
    "nested": ([(30, 2), (8, 3), (3, 1), (1, 2)], [(0, 1, "in"), (1, 2, "in"), (0, 3, "in"), (2, 3, "in")]),
    "league": ([(12, 2)], [(0, 0, 50)]),
    "rows": ([(50, 1), (11, 2), (6, 1)], [(0, 1, "in"), (0, 2, "in"), (2, 1, 7)]),
    "rows of a league": ([(50, 2), (7, 1)], [(0, 1, "in"), (0, 1, "in"), (1, 1, 9)]),
    "apart": ([(5, 2), (4, 1)], []),
}


def factorised(families, links, diagonals, blocks):
    pattern = Pattern(families, links)
    return Factor(pattern, None if pattern.largest is None else Columns(pattern), diagonals, blocks)


def random_problem(design, rng):
    families = [Family(str(n), *shape) for n, shape in enumerate(DESIGNS[design][0])]
    links = []
    for a, b, pairs in DESIGNS[design][1]:
        rows = np.arange(families[a].count) if pairs == "in" else rng.integers(families[a].count, size=pairs)
        links.append(Link(a, b, rows, rng.integers(families[b].count, size=len(rows))))
    blocks = [rng.normal(size=(len(link.rows), families[link.a].size, families[link.b].size)) for link in links]
    roots = [rng.normal(size=(family.count, family.size, family.size)) for family in families]
    return families, links, [root @ root.mT + 40 * np.eye(root.shape[-1]) for root in roots], blocks


@pytest.mark.parametrize("design", DESIGNS)
def test_it_agrees_with_a_dense_inverse(design):
    rng = np.random.default_rng(1)
    families, links, diagonals, blocks = random_problem(design, rng)
    ends = np.cumsum([family.count * family.size for family in families])
    places = [
        np.arange(end - f.count * f.size, end).reshape(f.count, -1) for f, end in zip(families, ends, strict=True)
    ]
    own = [(at[:, :, None], at[:, None]) for at in places]
    across = [(places[link.a][link.rows, :, None], places[link.b][link.columns, None]) for link in links]
    dense = np.zeros((ends[-1], ends[-1]))
    for cells, values in zip(own + across, [block / 2 for block in diagonals] + blocks, strict=True):
        np.add.at(dense, cells, values)
    dense += dense.T
    inverse, shifts = np.linalg.inv(dense), rng.normal(size=(len(dense), 3))

    factor = factorised(families, links, diagonals, blocks)
    assert_allclose(np.concatenate(factor.log_volumes).sum(), np.linalg.slogdet(2 * np.pi * inverse)[1] / 2)
    for at, solved in zip(places, factor.solve([shifts[at] for at in places]), strict=True):
        assert_allclose(solved, (inverse @ shifts)[at], atol=1e-13)
    for cells, found in zip(own + across, sum(factor.covariances(), []), strict=True):
        assert_allclose(found, inverse[cells], atol=1e-13)


@pytest.mark.parametrize("design", ["crossed", "nested"])
def test_a_precision_that_is_not_positive_gives_nan(design):
    families, links, diagonals, blocks = random_problem(design, np.random.default_rng(1))
    diagonals[-1][0] *= -1
    with np.errstate(all="ignore"):
        assert np.isnan(np.concatenate(factorised(families, links, diagonals, blocks).log_volumes)).any()


def test_groups_that_nest_in_the_data_leave_nothing_dense():
    pupil = np.arange(60_000)
    families = [Family("Class", 20_000, 2), Family("School", 10_000, 2)]
    assert Pattern(families, [Link(0, 1, pupil // 3, pupil // 6)]).dense_size == 0
    with pytest.raises(DataError, match="20,000 of School.*limit is 8,000"):
        Pattern(families, [Link(0, 1, pupil // 3, pupil % 10_000)])
