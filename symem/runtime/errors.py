"""The refusals that symem raises. Each message names its cause and is fit to show a user as it stands."""


class SymemError(Exception):
    """Something that symem was given cannot be used."""


class ModelError(SymemError):
    """The model has a mistake, or no E-step can be derived for it."""

    places: tuple[tuple[int, int], ...] = ()  # the start and end, in the model's text, of each excerpt in the message
    brief = ""  # the message without those excerpts


class DataError(SymemError, ValueError):
    """The data cannot be read, or do not suit the model."""


class OptionError(SymemError, ValueError):
    """An option has a value that cannot be used."""


class FitError(SymemError, ValueError):
    """No start gave a usable fit."""
