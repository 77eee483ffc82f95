"""The `%%symem` cell magic, which `%load_ext symem` registers."""

from keyword import iskeyword

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from ..api.derivation import Derivation
from ..api.model import Model
from ..cache import StoredModel
from ..runtime.errors import ModelError


@magics_class
class SymemMagics(Magics):
    @magic_arguments()
    @argument("name", nargs="?", default="model", help="The variable that gets the Model. The default is model.")
    @argument("-q", "--quiet", action="store_true", help="Check the model, but do not derive it.")
    @cell_magic
    def symem(self, line: str, cell: str) -> Derivation | None:
        """Define a model, and show its derivation."""
        options = parse_argstring(self.symem, line)
        if not options.name.isidentifier() or iskeyword(options.name):
            raise UsageError(f"{options.name!r} cannot be the name of a Python variable")
        assert self.shell is not None
        try:
            # The blank line stands for the magic's own, so that messages number the lines as the notebook does.
            model = Model(StoredModel("\n" + cell, "<cell>", options.name))
            self.shell.push({options.name: model})
            return None if options.quiet else model.derive()
        except ModelError as mistake:
            raise UsageError(str(mistake)) from None
