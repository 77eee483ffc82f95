"""The bundler follows any ordinary Python, on a small stand-in for the runtime."""

import pytest

from symem.backends import bundle, runtime_source

FILES = {
    "__init__": "",
    "shapes/__init__": "from .square import Square",
    "shapes/square": '''
from math import sqrt as root

_SCALE = 2  # σ

class Square:
    """A square."""

    def side(self, area):
        return root(area) * _SCALE

    def unused(self):
        return unreachable()

def unreachable(): ...
''',
    "numbers": "_SCALE = 10\n\ndef root(x, _SCALE=_SCALE):\n    return x * _SCALE\n\ndef slow(): ...\n",
    "main": """
from . import numbers
from .numbers import slow

def run(plan):
    from .shapes import Square
    return {"slow": slow, "fast": lambda: ("σ", numbers.root(Square().side(9)))}[plan.rule]()

TOOLS: dict = {"slow": slow, "fast": int}

def branch(plan):
    if plan.extra and plan.rule:
        return slow()
    for _ in plan.extra:
        slow()
    value = slow() if 1 in plan.extra else TOOLS[plan.rule]("3")
    if not plan.extra:
        return value
    return slow()
""",
}


@pytest.fixture
def small_runtime(tmp_path, monkeypatch):
    modules = {}
    for name, text in FILES.items():
        (path := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        dotted = f"runtime.{name.replace('/', '.')}".removesuffix(".__init__")
        modules[dotted] = runtime_source.Module(dotted, path)
    for user in (bundle, runtime_source):
        monkeypatch.setattr(user, "runtime_modules", lambda: modules)


def test_clashing_names_aliases_and_late_imports(small_runtime):
    client = "class Plan:\n    rule = 'fast'\n\nresult = run(Plan)"
    imports, code = bundle.bundled_runtime(client, [], {"rule": {"fast"}})
    exec("\n".join([*imports, code, client]), names := {})
    assert names["result"] == ("σ", 60.0)
    assert not any(word in code for word in ("unused", "unreachable", "slow"))


def test_branches_for_what_a_model_lacks_are_left_out(small_runtime):
    client = "class Plan:\n    rule, extra = 'fast', ()\n\nresult = branch(Plan)"
    imports, code = bundle.bundled_runtime(client, [], {"TOOLS": {"fast"}}, {"plan.extra"})
    exec("\n".join([*imports, code, client]), names := {})
    assert names["result"] == 3 and "slow" not in code
