"""Spelling out Greek letters and symbols for output that cannot hold them.

On Windows, output that is redirected to a file or a pipe has an encoding such as cp1252.
"""

import codecs
import sys
import unicodedata

#: The name of the codec error handler, as in `text.encode("cp1252", SPELL_OUT)`.
SPELL_OUT = "rocopt.spell_out"
_SYMBOLS = {
    **{"≤": "<=", "≥": ">=", "−": "-", "–": "-", "±": "+/-", "×": "x", "·": "*", "≈": "~"},
    **{"°": " deg", "√": "sqrt", "∞": "inf", "λ": "lambda", "Λ": "Lambda"},
}


def for_stdout(text: str) -> str:
    """`text`, with whatever standard output cannot encode spelt out: "ζ₀" becomes "zeta0"."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELL_OUT).decode(encoding)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_in_ascii, error.object[error.start : error.end])), error.end


def _in_ascii(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    name = unicodedata.name(character, "")
    if name.startswith("GREEK") and " LETTER " in name:
        letter = name.partition(" LETTER ")[2].split(" WITH ")[0].split()[-1]
        return letter.title() if "CAPITAL" in name else letter.lower()
    # This form has plain digits for subscripts and superscripts, and accents apart from letters.
    parts = unicodedata.normalize("NFKD", character).replace("−", "-")
    if bare := parts.encode("ascii", "ignore").decode():
        return f"^{bare}" if name.startswith("SUPERSCRIPT") else bare
    return character.encode("ascii", "backslashreplace").decode()


codecs.register_error(SPELL_OUT, _spell_out)
