from itertools import combinations

import pytest

import symem
from symem.api.gallery import examples
from symem.report.graph import graph_of
from symem.report.placement import half_size, placed

NESTED = """
dim N, Class, School
input class[N] : Class
input school[Class] : School
param a, s, t : positive
latent u[k in School] ~ Normal(0, a)
latent v[c in Class] ~ Normal(u[school[c]], s)
observed y[i in N] ~ Normal(v[class[i]], t)
"""
TWO_OUTCOMES = """
dim N
dim K = 2
param w[K] : simplex
param rate[K], s : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Poisson(rate[z[i]])
observed y[i in N] ~ Normal(z[i], s)
"""
OWN = {"nested": NESTED, "two outcomes": TWO_OUTCOMES}


def graph(name):
    model = symem.parse(OWN[name]) if name in OWN else symem.load(examples()[name].folder / "model.em")
    return graph_of(model._checked)


def test_a_chain_has_an_edge_from_its_past():
    edges = {(parent, child) for parent, (child, _) in graph("hidden_markov").edges}
    now = {((parent, False), child) for parent, child in [("pi", "z"), ("A", "z"), ("z", "quakes"), ("rate", "quakes")]}
    assert edges == now | {(("z", True), "z")}


def test_plates_nest():
    plates = {name: node.plates for (name, _), node in graph("nested").nodes.items() if node.plates}
    assert plates == {"u": ("School",), "v": ("School", "Class"), "y": ("School", "Class", "N")}


def test_the_axis_of_a_vector_is_no_plate():
    plates = {name: node.plates for (name, _), node in graph("gaussian_mixture").nodes.items()}
    assert plates == {"w": (), "mu": ("K",), "Sigma": ("K",), "z": ("N",), "x": ("N",)}


@pytest.mark.parametrize("name", [*OWN, *examples()])
def test_nodes_lie_apart_and_in_just_their_plates(name):
    found = graph(name)
    drawing = placed(found)
    for a, b in combinations(found.nodes.values(), 2):
        apart, needed = drawing.nodes[a.key] - drawing.nodes[b.key], half_size(a) + half_size(b)
        assert abs(apart.real) > needed.real or abs(apart.imag) > needed.imag
    for key, at in drawing.nodes.items():
        around = [label for label, a, b in drawing.plates if a.real < at.real < b.real and a.imag < at.imag < b.imag]
        assert tuple(around) == found.nodes[key].plates
