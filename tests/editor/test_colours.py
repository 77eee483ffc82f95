"""The Pygments lexer, and the TextMate grammar's agreement with it."""

import json
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

import symem
from symem.model.vocabulary import vocabulary
from symem.report.lexer import SymemLexer

ROOT = Path(__file__).parents[2]
TEXTMATE = json.loads((ROOT / "grammars" / "symem.tmLanguage.json").read_text(encoding="utf-8"))["patterns"]
MODELS = "\n".join(path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("examples/*/model.em")))
SCOPES = {
    Comment.Single: "comment.line.number-sign",
    String: "string.quoted",
    Keyword.Declaration: "storage.type",
    Keyword: "keyword.other",
    Operator.Word: "keyword.control",
    Keyword.Type: "support.type",
    Name.Class: "support.class",
    Name.Builtin: "support.function",
    Name.Function: "entity.name.function",
    Name: "variable.other",
    Number: "constant.numeric",
    Operator: "keyword.operator",
    Punctuation: "punctuation",
}
KINDS = [
    ("param prior, gamma : real", {"param": Keyword.Declaration, "prior": Name, "gamma": Name, "real": Keyword.Type}),
    ("let a = (b +\n  prior if by else gamma(2e-3))", {"prior": Name, "by": Name, "gamma": Name.Builtin}),
    ("dim T by real along x\u0302", {"by": Keyword, "real": Name, "along": Keyword, "x\u0302": Name}),
    ("observed t ~ Lomax(left) censored right if info", {"Lomax": Name.Function, "left": Name, "right": Keyword}),
    ("known(z == 'a # b') for i in N # c", {"known": Keyword.Declaration, "'a # b'": String, "# c": Comment.Single}),
]


def lexed(text):
    return [(word, kind) for kind, word in SymemLexer().get_tokens(text) if kind is not Whitespace]


def scoped(text):
    """As TextMate reads a line: the earliest match wins, and then the first rule."""
    for line in text.split("\n"):
        at = 0
        while found := [(match, rule) for rule in TEXTMATE if (match := re.compile(rule["match"]).search(line, at))]:
            match, rule = min(found, key=lambda pair: pair[0].start())
            yield from ((match[int(n)], part["name"]) for n, part in rule.get("captures", {0: rule}).items())
            at = match.end()


@pytest.mark.parametrize(("text", "kinds"), KINDS)
def test_a_word_is_a_keyword_only_where_no_name_could_stand(text, kinds):
    assert kinds.items() <= dict(lexed(text)).items()


def test_the_examples_are_coloured_whole():
    tokens = list(SymemLexer().get_tokens(MODELS))
    assert "".join(word for _, word in tokens) == MODELS and Error not in {kind for kind, _ in tokens}


def test_the_textmate_grammar_colours_as_the_lexer_does():
    text = "\n".join([MODELS, *(text for text, _ in KINDS)])
    assert list(scoped(text)) == [(word, SCOPES[kind] + ".symem") for word, kind in lexed(text)]


def test_the_textmate_grammar_lists_the_words_of_the_parser_and_the_checker():
    """A new keyword, domain, distribution or function must be added to its list in symem.tmLanguage.json."""
    words = vocabulary()
    assert "observed" in words.statements and "else" in words.reserved and "along" in words.modifiers
    lists = [words.statements, words.clauses, sum(words.clauses.values(), ()), words.modifiers, words.reserved]
    lists += [sum(words.domains.values(), ()), words.distributions, words.functions]
    listed = [each for rule in TEXTMATE for each in re.findall(r"\(([\w|]+)\)", rule["match"])]
    assert [set(each.split("|")) for each in listed] == [set(each) for each in lists]


def test_the_plug_in_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert resolve_name(project["entry-points"]["pygments.lexers"]["symem"]) is SymemLexer


def test_a_shown_model_is_coloured():
    page = symem.parse("dim N # <b>\nparam m : real\nobserved y[i in N] ~ Normal(m, 1)")._repr_html_()
    assert '<span class="kd">dim</span> N <span class="c1"># &lt;b&gt;</span>' in page
    assert '<span class="nc">Normal</span>' in page
