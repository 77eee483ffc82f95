"""The Greek and Cyrillic letters that TeX has."""

_NAMES = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi omega
    varpi vartheta varrho Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
"""
GREEK = dict(zip(_NAMES.split(), "αβγδεζηθικλμνξπρστυφχψωϖϑϱΓΔΘΛΞΠΣΥΦΨΩ", strict=True))

# Greek letters that TeX writes as Latin ones, and the final sigma.
GREEK_AS_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)) | {"ς": r"{\varsigma}"}

# The position of each letter in the Cyrillic fonts of amsfonts.
_LOWER = dict(zip("абвгдезиклмнопрстуфхцчшщыј", b"abvgdeziklmnoprstufhcqxwyj", strict=True)) | {"ь": 126, "ъ": 127}
_OTHERS = dict(zip("њљџэієђћюжйёѕя", (8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 30, 31), strict=True))
CYRILLIC = _LOWER | _OTHERS | {k.upper(): n - (32 if n > 32 else 8) for k, n in (_LOWER | _OTHERS).items()}
