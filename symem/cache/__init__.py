"""Work that is kept from one run to the next: checked models, derivations and compiled kernels."""

from .models import AnyModel, StoredModel, checked, recalled, remembered

__all__ = ["AnyModel", "StoredModel", "checked", "recalled", "remembered"]
