"""Text -> tree, and the message for each text that does not parse."""

import pytest

from symem.runtime.errors import ModelError
from symem.syntax import tree
from symem.syntax.parser import MAX_CHARACTERS, MAX_NESTING, parse, source_of


def spelt(node):
    """An expression with every grouping shown."""
    match node:
        case tree.Name() | tree.Number():
            return node.text
        case tree.Label():
            return f"<{node.text}>"
        case tree.Unary():
            return f"({node.operator} {spelt(node.operand)})"
        case tree.Operation():
            rest = (
                f" {sign} {spelt(operand)}" for sign, operand in zip(node.operators, node.operands[1:], strict=True)
            )
            return f"({spelt(node.operands[0])}{''.join(rest)})"
        case tree.Binding():
            return f"{node.index.text}:{node.dim.text}"
    return f"{type(node).__name__}({', '.join(map(spelt, node.children()))})"


def statements(text):
    return parse(source_of(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", "(- (x ^ 2))"),
        ("a^b**c", "(a ^ (b ^ c))"),
        ("2^-x * y", "((2 ^ (- x)) * y)"),
        ("a - b + c * d / e @ f", "(a - b + (c * d / e @ f))"),
        ("not a < b and c or d", "(((not (a < b)) and c) or d)"),
        ("a if b else c if d else e", "Conditional(a, b, Conditional(c, d, e))"),
        ("A[z[t-1], 'x'][0]", "Subscript(Subscript(A, Subscript(z, (t - 1)), <x>), 0)"),
        ("sum(a[d] for d in D for e in E, f in F)", "Reduction(sum, Subscript(a, d), d:D, e:E, f:F)"),
        ('[1., .5,\n  # a note\n 1e-3, "# (",]', "Listing(1., .5, 1e-3, <# (>)"),
        ("index + notes + iffy + order + format", "(index + notes + iffy + order + format)"),
        ("lambda * class * μ * x̄", "(lambda * class * μ * x̄)"),
    ],
)
def test_grouping(text, expected):
    (let,) = statements(f"let a = {text}")
    assert spelt(let.value) == expected


@pytest.mark.parametrize("word", ["model", "dim", "by", "prior", "count", "censored", "right", "known", "truncated"])
def test_a_keyword_can_be_a_name(word):
    text = f"dim {word} by {word}\nobserved {word}[{word} in {word}] ~ F({word}) censored right if {word} == {word}"
    dim, draw = statements(text)
    assert (dim.name.text, dim.by.text, draw.name) == (word, word, word)
    assert spelt(draw.clauses[0].condition) == f"({word} == {word})"


def test_names_before_a_colon_share_its_domain():
    found = statements("param a[K], b : real, c : positive")
    assert [(each.name, each.domain.text) for each in found] == [("a", "real"), ("b", "real"), ("c", "positive")]


def test_spans_survive_a_bom_crlf_and_tabs():
    source = source_of("\ufeffdim N\r\n\r\nlet\ta = (1 +\r\n\tb) * 2  # note\r\n")
    _, let = parse(source)
    span = let.value.operands[0].span
    assert (source.text[span.start : span.end], source.line_of(span)) == ("(1 +\n\tb)", 3)


def test_an_error_has_its_line_excerpt_caret_and_suggestion():
    with pytest.raises(ModelError) as caught:
        parse(source_of("dim N\nparm a : real", "m.em"))
    assert str(caught.value) == (
        "unknown statement 'parm'\n --> m.em:2:1\n  |\n2 | parm a : real\n  | ^^^^ did you mean 'param'?"
    )


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("latent z[i in N] ~ F(w\ndim K", "the '(' on line 1 is never closed", "until its brackets are closed"),
        ("dim N\nlet a = [1,\n", "the '[' on line 2 is never closed", "until its brackets are closed"),
        ("let a = [1,\n2\n3]", "unexpected '3'", "expected an operator, ',' or ']'"),
        ("let a = f(1]", "unexpected ']'", "expected ')' or ','"),
        ("let a = 1)", "unexpected ')'", "expected the end of the line"),
        ("let a = 2 x", "unexpected 'x'", "expected an operator or the end of the line"),
        ("let a = 1 +", "the statement ends too soon", "expected a value"),
        ("let a = 1 if b", "the statement ends too soon", "expected 'else'"),
        ("let a = 1\n  + 2", "a statement cannot start with '+'", "put the whole expression in brackets"),
        ("let a = 0 < b < 1", "unexpected '<'", "comparisons do not chain: write a < b and b < c"),
        ("let a = 1 if b = 1 else 0", "unexpected '='", "write == to compare"),
        ("prior a ~ Normal(mean=0)", "unexpected '='", "give arguments without their names"),
        ("param in : real", "unexpected 'in'", "'in' is reserved, so it cannot be a name"),
        ("param a real", "unexpected 'real'", "expected ',', ':', '[' or the end of the line"),
        ("latent z[i inN] ~ F()", "unexpected 'inN'", "did you mean 'in'?"),
        ("observed y[i in N] ~ F() censord left if a", "unexpected 'censord'", "did you mean 'censored'?"),
        ("y ~ Normal(0, 1)", "unknown statement 'y'", "latent, observed, known, prior, derived or density"),
        ('let a = "A', "unexpected character '\"'", "this quote is never closed"),
        ("let a = 1 − 2", "unexpected character '−'", "write a minus sign as -"),
        ("dim N; dim K", "unexpected character ';'", "write one statement a line"),
        ("let a = b.c", "unexpected character '.'", "a name has only letters, digits and _"),
        ("let a = \0", "unexpected character '\\x00'", "^"),
    ],
)
def test_mistakes(text, message, hint):
    with pytest.raises(ModelError) as caught:
        statements(text)
    lines = str(caught.value).split("\n")
    assert lines[0] == message
    assert lines[-1].endswith(hint)


@pytest.mark.parametrize(
    "deep", ["-" * 3000 + "1", "[" * 3000 + "1" + "]" * 3000, "1 if a else " * 1500 + "0"], ids=len
)
def test_deep_nesting_is_refused(deep):
    with pytest.raises(ModelError, match=f"nested more than {MAX_NESTING} deep"):
        statements(f"let a = {deep}")


def test_length_and_mere_brackets_are_not_depth():
    (let,) = statements("let a = " + "(" * 2000 + " + ".join(["x"] * 2000) + ")" * 2000)
    assert len(let.value.operands) == 2000


def test_a_huge_file_is_refused():
    with pytest.raises(ModelError, match="a model may have 500,000"):
        statements("#" * (MAX_CHARACTERS + 1))
