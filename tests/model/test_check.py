"""What the checker makes of valid models."""

import pytest

from symem.algebra.nodes import Both, First, Less, Level, Not, Previous, Same, Select, Size, Whole, free_indices
from symem.model import check_model, parse_fix
from symem.runtime.errors import ModelError, OptionError
from symem.runtime.schema import Dim, Fix

MIXTURE = """
observed x[i in N] ~ Normal(mu[z[i]], 1)
latent z[i in N] ~ Categorical(w)
param w[K] : simplex
param mu[K] : real
dim N
dim K = 2
"""
ARRAYS = """dim N, D
dim K = 2
dim Type = ["A", "B", "O"]
const c[K] = [1, 2]
const half = 1/2
param A[K, K], p[Type] : simplex
param a[K, D] : real
latent z[i in N] ~ Categorical(A[0])
observed t[i in N] ~ Categorical(p)
observed x[i in N, d in D] ~ Normal(a[z[i], d], 1)
"""


def test_a_mixture_in_any_order():
    model = check_model(MIXTURE, stem="faithful")
    schema, (z, x) = model.schema, model.draws
    assert (schema.name, schema.rows, schema.sequential, schema.nesting) == ("faithful", "N", False, ())
    assert (z.var.name, z.var.domain, z.var.of, x.var.name, x.var.domain) == ("z", "level", "K", "x", "real")
    assert x.branches[0].arguments[0].value == model.variables["mu"].at(z.var.at(*x.plates))
    assert (schema.variables["x"].family, schema.variables["x"].line, model.index_names) == ("Normal", 2, {"N": "i"})
    assert check_model("model named" + MIXTURE).schema.name == "named"


def test_any_name_is_the_users():
    text = """dim N\ndim I = 2\nparam pi[I] : simplex\nparam gamma[I], lambda, E : positive
    latent S[i in N] ~ Categorical(pi)
    observed class[i in N] ~ Gamma(gamma[S[i]] * gamma(lambda), E)
    density Gamma(x : positive | μ, s : positive) = exp(-x / (μ * s)) / (μ * s)"""
    model = check_model(text)
    assert model.draws[0].branches[0].arguments[0].value.var == model.variables["pi"]
    assert model.draws[1].branches[0].family is model.densities[0]


@pytest.mark.parametrize(
    ("statement", "domain", "dim"),
    [
        ("latent v[i in N] ~ Bernoulli(0.5)", "binary", Dim("#v", 2)),
        ("latent v[i in N] ~ Binomial(4, 0.5) if b[i] else Delta(6)", "count", Dim("#v", 7)),
        ("latent v[i in N] ~ Binomial(n[i], 0.5) if b[i] else Delta(0)", "count", Dim("#v", top="n")),
        ("latent v[i in N] ~ Dice()\ndensity Dice(x : count) = 1/6 if x < 6 else 0", "count", Dim("#v", 6)),
        ("latent v[i in N] ~ Categorical([0.2, 0.3, 0.5])", "level", Dim("#v", 3)),
        ("latent v[i in N] ~ Delta(2 * b[i] + 1)", "count", Dim("#v", 4)),
        ("latent v[i in N] = 1 - b[i]", "binary", Dim("#v", 2)),
        ("latent v[t in N] ~ Bernoulli(0.5) if first(t) else Delta(not v[t-1])", "binary", Dim("#v", 2)),
        ("latent v[i in N] ~ Delta(u[i])\nlatent u[i in N] ~ Delta(z[i])", "level", Dim("K", 2)),
        ("latent v[t in N] ~ Delta(z[t]) if first(t) else Delta(v[t-1])", "level", Dim("K", 2)),
        ("latent v[i in N] ~ Gamma(1, 1)", "positive", None),
        ("latent v[i in N, K] ~ Dirichlet(1)", "simplex", None),
        ('observed v[i in N] = "A" if b[i] else "B"', "level", Dim("Type", 2, ("A", "B"))),
        ('observed v[i in N] ~ Categorical(q) if b[i] else Delta("B")', "level", Dim("Type", 2, ("A", "B"))),
        ("observed v[i in N] ~ Bernoulli(0.5)", "binary", None),
        ("observed v[i in N] = b[i] and z[i] == 0", "binary", None),
        ("observed v[i in N] ~ Poisson(1) if b[i] else Delta(z[i])", "count", None),
        ("observed v[i in N] ~ Beta(1, 1) if b[i] else Delta(0)", "probability", None),
        ("observed v[i in N] ~ Gamma(1, 1) if b[i] else Delta(0)", "nonnegative", None),
        ("observed v[i in N] ~ Gamma(1, 1) if b[i] else Delta(-1)", "real", None),
    ],
)
def test_what_a_variable_ranges_over(statement, domain, dim):
    given = """dim Type = ["A", "B"]\nconst q[Type] = [0.5, 0.5]\ninput n[N] : count\nlatent b[i in N] ~ Bernoulli(0.5)
    """
    schema = check_model(MIXTURE + given + statement).schema
    assert (schema.variables["v"].domain, schema.dims.get(schema.variables["v"].of)) == (domain, dim)


def test_branches_have_exclusive_guards_and_only_the_support_that_is_not_assured():
    text = "observed y[i in N] ~ Normal(0, 1) if z[i] == 0 else LogNormal(0, 1) if x[i] > 2 else Poisson(1)"
    model = check_model(MIXTURE + text)
    draw = model.draws[-1]
    y, first, big = (
        draw.target,
        Same(model.variables["z"].at(*draw.plates), 0),
        Less(2, model.variables["x"].at(*draw.plates)),
    )
    assert [branch.guard for branch in draw.branches] == [first, Both(Not(first), big), Both(Not(first), Not(big))]
    count = Both(Whole(y), Not(Less(y, 0)))
    off_counts = Not(Both(count, Not(big)))
    assert [branch.support for branch in draw.branches] == [off_counts, Both(Less(0, y), off_counts), count]
    assert [(v.name, v.read, v.family) for v in model.schema.having("observed")] == [
        ("x", True, "Normal"),
        ("y", False, None),
    ]


def test_a_count_that_indexes_an_axis_stays_on_it():
    text = "dim T\ndim K = 3\nparam r[K] : positive\nobserved y[t in T] ~ Poisson(1 if first(t) else r[y[t-1]])"
    model = check_model(text)
    (draw,) = model.draws
    assert draw.branches[0].support == Less(draw.target, Size("K"))
    assert model.schema.variables["y"].read


def test_tables_levels_and_size_rules():
    text = """dim N, Arm, D\ndim Type = ["A", "B"]\ninput arm[N] : Arm\ninput x[N, D] : real\nparam b[Arm] : real
    const swap[Type] : Type = ["B", "A"]\nconst root = sqrt(2) * gamma(3)\nconst pair = [[1, -2]]
    observed y[i in N] ~ Normal(b["x"] + b[2] + x[i] @ [1, root] + (arm[i] == "y"), 1)"""
    model = check_model(text)
    schema = model.schema
    assert schema.variables["swap"].value == [1, 0]
    assert schema.variables["root"].value == pytest.approx(8**0.5)
    assert (schema.variables["pair"].value, schema.variables["pair"].dims) == ([[1, -2]], ("#1", "#2"))
    assert {("Arm", "x"), ("Arm", "y")} <= set(schema.quoted)
    assert {("Arm", ">", 2), ("D", "==", 2)} <= {(rule.dim, rule.relation, rule.other) for rule in schema.size_rules}
    assert model.draws[0].branches[0].log_density.has(model.variables["b"].at(Level("Arm", "x")))


def test_lets_are_written_out():
    text = """dim T by subject\nlet before[s in T] = y[s-1]\nlet started[s in T] = not first(s)
    let mean[s in T] = before[s] if started[s] else 0\nobserved y[t in T] ~ Normal(mean[t], 1)"""
    model = check_model(text)
    (draw,), schema = model.draws, model.schema
    (t,) = draw.plates
    assert draw.branches[0].arguments[0].value == Select(Not(First(t)), draw.var.at(Previous(t)), 0)
    assert (schema.sequential, schema.by, list(schema.variables)) == (True, "subject", ["y"])


@pytest.mark.parametrize(
    "draw",
    [
        "Normal(0, 1) if first(t) else Normal(y[t-1], 1)",
        "Normal(0, 1) if first(t) or y[t-1] < 0 else Normal(y[t-1], 1)",
        "Normal(y[t-1] if not first(t) and y[t-1] > 0 else 0, 1)",
        "Normal(0, 1) censored left if not first(t) and y[t-1] > 0",
    ],
)
def test_guarded_lags(draw):
    assert check_model(f"dim T\nobserved y[t in T] ~ {draw}").schema.sequential


def test_censoring_reads_its_own_value_without_a_cycle():
    model = check_model("dim N\nobserved y[i in N] ~ Normal(0, 1) censored left if y[i] == 0")
    (draw,) = model.draws
    assert (draw.censored, model.schema.variables["y"].read) == (Same(draw.target, 0), False)


@pytest.mark.parametrize(
    ("latents", "mean", "nesting"),
    [
        ("latent u[c in Class] ~ Normal(0, 1)", "u[class[i]]", ("class",)),
        ("latent v[s in School] ~ Normal(0, 1)", "v[school[class[i]]]", ("class", "school")),
        (
            "latent v[s in School] ~ Normal(0, 1)\nlatent u[c in Class] ~ Normal(v[school[c]], 1)",
            "u[class[i]]",
            ("class", "school"),
        ),
        ("latent u[c in Class, r in Rater] ~ Normal(0, 1)", "u[class[i], rater[i]]", ("class",)),
        ("param b[Rater] : real\nlatent u[i in N] ~ Normal(0, 1)", "u[i] + b[rater[i]]", ()),
    ],
)
def test_nesting(latents, mean, nesting):
    text = "dim N, Class, School, Rater\ninput class[N] : Class, school[Class] : School, rater[N] : Rater\n"
    assert check_model(f"{text}{latents}\nobserved y[i in N] ~ Normal({mean}, 1)").schema.nesting == nesting


@pytest.mark.parametrize(
    ("latents", "mean", "factors", "shared"),
    [
        ("u[a in A]; v[b in B]", "u[home[i]] + v[b[i]]", ("home", "b"), ""),
        ("u[a in A]", "u[home[i]] - u[away[i]]", ("home", "away"), ""),
        ("u[a in A]; v[b in B]; w[c in C]", "u[away[i]] + v[b[i]] + w[c[away[i]]]", ("away", "b", "c"), ""),
        ("m; u[a in A]", "m + u[home[i]]", ("home",), "m"),
        ("u[a in A]", "u[home[i]] - u[0]", (), "u"),
        ("u[a in A]; v[b in B]", "sum(u[a] for a in A) + v[b[i]]", ("b",), "u"),
        ("u[a in A, b in B]; v[b in B]", "u[home[i], b[i]] + v[b[i]]", ("home",), "v"),
    ],
)
def test_graphs_of_groups(latents, mean, factors, shared):
    text = "dim N, A, B, C\ninput home[N], away[N] : A, b[N] : B, c[A] : C\n"
    text += "".join(f"latent {latent} ~ Normal(0, 1)\n" for latent in latents.split(";"))
    schema = check_model(f"{text}observed y[i in N] ~ Normal({mean}, 1)").schema
    assert (schema.factors, schema.is_one_unit, schema.repeats_rows) == (factors, True, len(factors) > 1)
    assert "".join(u.name for u in schema.having("latent") if schema.plate_of(u) == schema.plates[-1]) == shared


@pytest.mark.parametrize(
    ("prior", "plates", "axes"),
    [
        ("A ~ Dirichlet(2)", ["K"], ["K"]),
        ("A[1] ~ Dirichlet([1, 5])", [], ["K"]),
        ("A ~ Dirichlet([[5, 1], [1, 5]])", ["K"], ["K"]),
        ("a ~ Normal(0, 1)", ["K", "D"], []),
        ("a[k in K] ~ MultivariateNormal(c[k], identity(D))", ["K"], ["D"]),
        ('p["O"] ~ Beta(2, 2)', [], []),
    ],
)
def test_a_prior_covers_what_it_leaves_unindexed(prior, plates, axes):
    (draw,) = check_model(f"{ARRAYS}prior {prior}").priors
    assert ([plate.dim for plate in draw.plates], [axis.dim for axis in draw.axes]) == (plates, axes)
    assert free_indices(draw.branches[0].log_density) == set(draw.plates)
    assert draw.branches[0].support == 1


@pytest.mark.parametrize(
    ("text", "param", "at", "value"),
    [
        ("A[1,0]=0", "A", (1, 0), 0),
        ("a[k in K, 0]=-1.5", "a", (None, 0), -1.5),
        ('p["A"]=1/3', "p", ("A",), 1 / 3),
        ("A=[[1,0],[0.5,0.5]]", "A", (), [[1, 0], [0.5, 0.5]]),
        ("A[0,0]=0.9252209708921953", "A", (0, 0), 0.9252209708921953),
        ("a=[1,2,3]", "a", (), [1, 2, 3]),
        ("A[0,0]=half", "A", (0, 0), "half"),
        ("a[k in K, 1]=c[k]", "a", (None, 1), "c"),
    ],
)
def test_fix_as_a_statement_and_as_an_option(text, param, at, value):
    assert check_model(f"{ARRAYS}fix {text}").schema.fixes == (Fix(param, at, value, 11),)
    assert parse_fix(text, check_model(ARRAYS)) == Fix(param, at, value)


def test_an_option_may_fix_an_entry_beyond_a_default_size():
    assert parse_fix("a[5]=0", check_model(ARRAYS)).at == (5,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A", "the statement ends too soon"),
        ("b=1", "unknown parameter 'b'"),
        ('p["C"]=0', "\"C\" is not a level of 'Type'"),
        ("p[3]=0", "position 3 is used in --fix, but 'Type' has size 3"),
        ("p[0]=1.5", "'p' is a simplex, so it must be fixed in [0, 1]"),
        ("a[k in K]=c[k]", "a fixed value must be a number, a list of numbers or a whole const"),
        ("a=0\ndim Q", "each --fix holds one assignment"),
    ],
)
def test_a_mistaken_fix_option(text, message):
    with pytest.raises(OptionError) as caught:
        parse_fix(text, check_model(ARRAYS))
    assert str(caught.value).split("\n")[0] == message


def with_lets(step, count):
    lets = "".join(f"let a{n + 1} = {step.replace('#', f'a{n}')}\n" for n in reversed(range(count)))
    return f"dim N\nparam a0 : real\n{lets}observed y[i in N] ~ Normal(a{count}, 1)"


def test_long_models_are_welcome():
    terms = range(200)
    text = "dim N\n" + "".join(f"param b{n} : real\ninput x{n}[N] : real\n" for n in terms)
    model = check_model(text + f"observed y[i in N] ~ Normal({' + '.join(f'b{n} * x{n}[i]' for n in terms)}, 1)")
    assert len(model.draws[0].branches[0].arguments[0].value.args) == 200
    model = check_model(with_lets("# + 1", 1200))
    assert model.draws[0].branches[0].arguments[0].value == model.variables["a0"].at() + 1200


@pytest.mark.parametrize(
    ("step", "count", "message"),
    [
        ("logistic(#) + gamma(#)", 60, "more than 100,000 parts"),
        ("logistic(#)", 300, "nested more than 64 deep"),
        ("(2 * #)^99", 60, "beyond the range of floating point|too many digits"),
    ],
)
def test_lets_that_blow_up_are_refused(step, count, message):
    with pytest.raises(ModelError, match=message):
        check_model(with_lets(step, count))


def test_the_uses_of_a_large_let_are_counted_together():
    uses = "".join(f"\nlet b{n} = a13 + {n}" for n in range(40))
    with pytest.raises(ModelError, match="the model has more than 1,000,000 parts"):
        check_model(with_lets("logistic(#) + gamma(#)", 13) + uses)


@pytest.mark.parametrize("sign", ["+", "*"])
def test_exact_numbers_stay_short(sign):
    mean = sign.join(f"1/{10**30 + n}" for n in range(500))
    with pytest.raises(ModelError, match="too many digits"):
        check_model(f"dim N\nobserved y[i in N] ~ Normal({mean}, 1)")


def test_a_deeply_nested_number_keeps_its_value():
    model = check_model("dim N\nobserved y[i in N] ~ Normal(" + "sqrt(1 + " * 30 + "1" + ")" * 30 + ", 1)")
    assert float(model.draws[0].branches[0].arguments[0].value) == pytest.approx((1 + 5**0.5) / 2, rel=1e-13)
