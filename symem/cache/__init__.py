"""Work that is kept from one run to the next: checked models, derivations and compiled kernels."""

from .models import AnyModel, StoredModel, checked, recalled, remembered
from .store import stored

__all__ = ["AnyModel", "StoredModel", "checked", "recalled", "remembered", "stored"]
