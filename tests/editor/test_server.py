"""`symem lsp`, through the protocol on its standard input and output."""

import itertools
import json
import queue
import re
import subprocess
import sys
import threading

import pytest

import symem

MIXTURE = """\
dim N
dim K = 2
param w[K] : simplex
param 𝜇[K], gamma : real  # ``` means
param s, held : positive
fix held = 1
density Lomax(x : nonnegative | s : positive) = s * (1 + x)^(-s - 1)
let total = sum(w[k] for k in K) * sum(w[k]
    for k in K)
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(𝜇[z[i]] + gamma * gamma(2), s)
observed y[i in N] ~ Lomax(held)
"""


def place(text, marked):
    """The position of the ‸ in a piece of the text, in UTF-16 units."""
    offset = text.index(marked.replace("‸", "")) + marked.index("‸")
    *above, line = re.split(r"\r\n?|\n", text[:offset])
    return {"line": len(above), "character": len(line.encode("utf-16-le")) // 2}


class Editor:
    def __init__(self, process):
        self.process, self.inbox, self.numbers = process, queue.Queue(), itertools.count(1)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        while header := self.process.stdout.readline():
            if header.startswith(b"Content-Length:"):
                length = int(header.split(b":")[1])
            elif header == b"\r\n":
                self.inbox.put(json.loads(self.process.stdout.read(length)))
        self.inbox.put(None)

    def tell(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def wait(self, is_wanted):
        return next(filter(is_wanted, iter(lambda: self.inbox.get(timeout=120), None)))

    def ask(self, method, params):
        self.tell(method, params, id=(number := next(self.numbers)))
        return self.wait(lambda message: message.get("id") == number)["result"]

    def open(self, text):
        self.text, self.file = text, {"uri": f"untitled:{next(self.numbers)}.em"}
        self.tell("textDocument/didOpen", {"textDocument": self.file | {"languageId": "", "version": 0, "text": text}})

    def marks(self):
        return self.wait(lambda m: m.get("params", {}).get("uri") == self.file["uri"])["params"]["diagnostics"]

    def at(self, request, marked):
        return self.ask(f"textDocument/{request}", {"textDocument": self.file, "position": place(self.text, marked)})


@pytest.fixture(scope="module")
def editor():
    command = [sys.executable, "-m", "symem", "lsp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            editor = Editor(process)
            answer = editor.ask("initialize", {"capabilities": {}})
            assert answer["capabilities"]["positionEncoding"] == "utf-16"
            yield editor
            editor.ask("shutdown", None)
            editor.tell("exit", None)
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_mistake_is_marked_in_utf16_units_until_it_is_mended(editor, newline):
    text = "\ufeff# \x0c \u2028 😀\n" + MIXTURE.replace("gamma * ", "gamna * ")
    editor.open(text := text.replace("\n", newline))
    (mark,) = editor.marks()
    assert mark["message"] == "unknown name 'gamna'\ndid you mean 'gamma'?"
    assert mark["range"] == {"start": place(text, "‸gamna"), "end": place(text, "gamna‸")}
    change = {"textDocument": editor.file | {"version": 1}, "contentChanges": [{"text": MIXTURE}]}
    editor.tell("textDocument/didChange", change)
    assert editor.marks() == []


def test_a_mistake_in_two_places_points_to_both(editor):
    editor.open(text := "\ufeffdim N\nparam N : real\nobserved y[i in N] ~ Normal(0, 1)")
    (mark,) = editor.marks()
    assert mark["range"]["start"] == place(text, "param ‸N")
    assert [other["location"]["range"]["start"] for other in mark["relatedInformation"]] == [place(text, "dim ‸N")]
    editor.tell("textDocument/didClose", {"textDocument": editor.file})
    assert editor.marks() == []


@pytest.mark.parametrize(("text", "words"), [("dim N", "no 'observed'"), ("dim N =", "ends too soon")])
def test_an_unfinished_text_is_marked(editor, text, words):
    editor.open(text)
    (mark,) = editor.marks()
    assert words in mark["message"] and mark["range"]["start"]["line"] == 0


def test_a_model_that_cannot_be_derived_is_marked_with_the_reason(editor):
    editor.open(
        text := "dim N\ninput x[N] : real\nparam c : real\nobserved y[i in N] ~ Normal(1 if x[i] > c else 0, 1)"
    )
    with pytest.raises(symem.ModelError) as refusal:
        symem.parse(text).derive()
    (mark,) = editor.marks() or editor.marks()
    assert mark["message"].split("\n")[0] == str(refusal.value).split("\n")[0] and mark["range"]["start"]["line"] == 3


@pytest.mark.parametrize(
    ("marked", "shown"),
    [
        ("Categorical(‸w)", "```symem\nparam w[K] : simplex\n```\n\n```text\n    wₖ ← (1/N) Σᵢ rᵢₖ\n```"),
        ("𝜇[z‸[i]]", "rᵢₖ = wₖ Normal(xᵢ |"),
        ("Normal(𝜇‸", "````symem\nparam 𝜇[K], gamma : real  # ``` means\n````"),
        ("Lomax(he‸ld", "held is fixed"),
        ("Nor‸mal", "Normal(mean : real, sd : positive)"),
        ("~ ‸Lomax", "density Lomax(x"),
    ],
)
def test_hovering_shows_what_is_derived(editor, marked, shown):
    editor.open(MIXTURE)
    assert shown in editor.at("hover", marked)["contents"]["value"]


@pytest.mark.parametrize(
    ("use", "declaration"),
    [
        ("+ ‸gamma", ", ‸gamma"),
        ("* ‸gamma(2)", None),
        ("(2), ‸s)", "param ‸s"),
        ("(-‸s", "| ‸s"),
        ("~ ‸Lomax", "density ‸Lomax"),
        ("z[‸i]]", "observed x[‸i"),
        ("= sum(w[‸k", "for ‸k in K) *"),
        ("* sum(w[‸k", "    for ‸k"),
        ("fix ‸held", "s, ‸held"),
        ("y[i in ‸N", "dim ‸N"),
        ("# ``` ‸means", None),
    ],
)
def test_a_name_leads_to_its_definition_in_a_text_that_does_not_parse(editor, use, declaration):
    editor.open(text := "let broken = exp(\n" + MIXTURE)
    found = editor.at("definition", use)
    assert (found and found["range"]["start"]) == (declaration and place(text, declaration))


@pytest.mark.parametrize(
    ("typed", "offered", "withheld"),
    [
        ("obs", "observed latent", "w Normal"),
        ("observed v[n in N] ~ No", "Normal MultivariateNormal Lomax", "w exp"),
        ("observed v[n in N] ~ Normal(", "𝜇 total n K exp", "i k Normal param"),
        ("observed v[n in N] ~ Normal(\n  ", "𝜇 n", "param"),
        ("observed v[n in N] ~ Delta(0) if z[n] else ", "Poisson", "w"),
        ("observed v[n in N] ~ Normal(0, 1) censored ", "left between", "below w"),
        ("param q : ", "simplex covariance", "count K"),
        ("input q[N] : ", "count K", "simplex"),
        ("density F(v : real | a : real) = ", "v a exp", "w"),
        ("let a = 1 # ", "", "w exp"),
    ],
)
def test_completion_suits_the_place(editor, typed, offered, withheld):
    editor.open(MIXTURE + typed)
    labels = {item["label"] for item in editor.at("completion", editor.text + "‸")}
    assert labels >= set(offered.split()) and labels.isdisjoint(withheld.split())
