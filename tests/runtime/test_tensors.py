import numpy as np
import pytest

from symem.runtime.arrays.tensors import contract, gather, scatter

SIZES = {"k": 2, "d": 3, "e": 4, "i": 5}
SIGNATURES = "ki,ki->k kd,kdi->ki di,kd->ki kde,kei->kdi kdi,kei->ked kdi,kdi->ki i,kdi->dk de,ed-> ki,di->k"
rng = np.random.default_rng(0)


def random(axes, *lead):
    return rng.normal(size=(*lead, *(SIZES[axis] for axis in axes)))


@pytest.mark.parametrize("signature", SIGNATURES.split())
@pytest.mark.parametrize("leads", [((), ()), ((6,), ()), ((), (6,)), ((6,), (6,))])
def test_contract_is_einsum(signature, leads):
    left, right = signature.split("->")[0].split(",")
    a, b = random(left, *leads[0]), random(right, *leads[1])
    expected = np.einsum("..." + signature.replace(",", ",...").replace("->", "->..."), a, b)
    np.testing.assert_allclose(contract(signature, a, b), expected)


def test_gather_and_scatter_with_a_shared_axis():
    table, codes = random("kde", 6), rng.integers(0, 4, (3, 5))
    gathered = gather("k,d,[di]->kdi", table, codes)
    values, sums = random("ki", 6), np.zeros_like(table)
    for d, i in np.ndindex(codes.shape):
        np.testing.assert_array_equal(gathered[:, :, d, i], table[:, :, d, codes[d, i]])
        sums[:, :, d, codes[d, i]] += values[:, :, i]
    np.testing.assert_allclose(scatter("ki->k,d,[di]", values, (2, 3, 4), codes), sums)


@pytest.mark.parametrize("lead", [(), (2,)])
def test_many_offsets_are_made_in_pieces(lead):
    table, first, second = random("de", *lead), rng.integers(3, size=(7, 80_001)), rng.integers(4, size=80_001)
    np.testing.assert_array_equal(gather("[ji],[i]->ji", table, first, second), table[..., first, second])
    values = rng.random((*lead, *first.shape))
    sums = [values[..., (first == d) & (second == e)].sum(axis=-1) for d, e in np.ndindex(3, 4)]
    found = scatter("ji->[ji],[i]", values, (3, 4), first, second)
    np.testing.assert_allclose(found, np.stack(sums, axis=-1).reshape(table.shape))
