"""Users' text, made safe to print."""

import unicodedata


def printable(text: str) -> str:
    """One line, with control and direction characters spelt out so that no terminal obeys them."""

    def escape(character: str) -> str:
        unsafe = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        reorders = "\u202a" <= character <= "\u202e" or "\u2066" <= character <= "\u2069"
        return ascii(character)[1:-1] if unsafe or reorders else character

    return "".join(map(escape, text))


def printable_lines(text: str) -> str:
    """The same, but line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))
