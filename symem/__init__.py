"""An EM compiler: declare a latent-variable model, read its derivation, run its fitter."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .runtime.errors import DataError, FitError, ModelError, OptionError, SymemError

if TYPE_CHECKING:
    from .api.derivation import Derivation
    from .api.fit import Fit
    from .api.model import Model, load, parse
    from .api.raised_warnings import SymemWarning
    from .api.saved_fits import load_fit
    from .api.selection import Selection, select

__all__ = [
    "DataError",
    "Derivation",
    "Fit",
    "FitError",
    "Model",
    "ModelError",
    "OptionError",
    "Selection",
    "SymemError",
    "SymemWarning",
    "load",
    "load_fit",
    "parse",
    "select",
]

# Imported on first use, so that the command's help need not wait for numpy and sympy.
_HOMES = {
    "Derivation": "derivation",
    "Fit": "fit",
    "load_fit": "saved_fits",
    "Model": "model",
    "load": "model",
    "parse": "model",
    "Selection": "selection",
    "select": "selection",
    "SymemWarning": "raised_warnings",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module(".sklearn", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".api.{_HOMES[name]}", __name__), name)


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext symem` calls. It registers the `%%symem` magic."""
    from .editor.magic import SymemMagics

    shell.register_magics(SymemMagics)


def __dir__() -> list[str]:
    return sorted({*(name for name in globals() if name.startswith("__")), *__all__})
