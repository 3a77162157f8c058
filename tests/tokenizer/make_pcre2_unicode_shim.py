"""Prints the rows of kSubstitutes in src/tokenizer/regex/pcre2_unicode_shim.cc.

It needs Python 3.11, whose tables are Unicode 14.
"""

import bisect
import sys
import unicodedata

from tokenizers import Regex, normalizers

CODES = [code for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF]


def members(category: str) -> set[int]:
    """The characters that the `tokenizers` package puts in a general category."""
    others = normalizers.Replace(Regex(rf"\P{{{category}}}+"), "")
    return set(map(ord, others.normalize_str("".join(map(chr, CODES)))))


def stand_in(code: int, known: list[int]) -> int:
    """A neighbour among `known` of the same length in UTF-8, which is usually of the same script."""
    at = bisect.bisect(known, code)
    size = len(chr(code).encode())
    return next(other for other in known[at - 1 : at + 1] if len(chr(other).encode()) == size)


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        sys.exit(__doc__)
    old: dict[str, list[int]] = {}
    for code in CODES:
        old.setdefault(unicodedata.category(chr(code)), []).append(code)
    del old["Cn"]
    changes = {0x180E: 0x200B}
    for category, known in old.items():
        now = members(category)
        stable = [code for code in known if code in now]
        changes |= {code: stand_in(code, stable) for code in now.difference(known)}
    rows: list[list[int]] = []
    for code, other in sorted(changes.items()):
        if rows and rows[-1][1:] == [code - 1, other]:
            rows[-1][1] = code
        else:
            rows.append([code, code, other])
    for row in rows:
        print("{" + ", ".join(f"0x{code:05X}" for code in row) + "},")


if __name__ == "__main__":
    main()
