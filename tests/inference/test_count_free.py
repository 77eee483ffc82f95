"""The dimension of the parameter space, which is counted on one block where nothing is fixed."""

from types import SimpleNamespace

import pytest

from symem.inference.coordinates import count_free
from symem.runtime.parameters.layout import Layout
from symem.runtime.schema import Dim, Fix, Schema, Variable


@pytest.mark.parametrize(
    ("domain", "dims", "fix", "free"),
    [
        ("real", "", None, 1),
        ("positive", "AK", None, 6),
        ("probability", "AK", ((0, 1), 0.5), 5),
        ("simplex", "AK", None, 4),
        ("simplex", "AK", ((0, 1), 0.5), 3),
        ("simplex", "AK", ((0, 1), 1.0), 2),
        ("ordered", "AK", None, 6),
        ("covariance", "AKK", None, 12),
        ("generator", "AKK", None, 12),
    ],
)
def test_each_domain_is_counted(domain, dims, fix, free):
    schema = Schema("m", "N", {dim: Dim(dim) for dim in "NAK"}, {"p": Variable("p", "param", tuple(dims), domain)})
    data = SimpleNamespace(schema=schema, sizes={"A": 2, "K": 3}, levels={}, arrays={})
    assert count_free(Layout(data, [Fix("p", *fix)] if fix else [])) == free
