"""Finds a font that can draw a text, and fits text into a width."""

import re
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

_LATIN_GREEK_CYRILLIC = 0x500  # The default font has the characters below this code point.
_NUMBERS = re.compile(r"(n=)?[\d\s.,%kMe+\u00b1\u2264-]{1,16}")


@cache
def _default() -> str:
    """matplotlib's own font, found without the cost of importing it."""
    spec = find_spec("matplotlib")
    assert spec is not None
    return str(Path(str(spec.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


def is_default(path: str) -> bool:
    return path == _default()


@cache
def _characters(path: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(path).get_charmap())


@lru_cache(maxsize=4096)
def drawable(text: str) -> tuple[str, str]:
    """Returns the text on one line, and the path of an installed font that has all of its characters.

    If there is no such font, the missing characters are written as escape codes.
    """
    text = "".join(character if character.isprintable() else " " for character in text)
    unusual = {ord(character) for character in text if ord(character) >= _LATIN_GREEK_CYRILLIC} - {0x2026, 0x2264}
    if not unusual:
        return text, _default()
    from matplotlib.font_manager import fontManager

    fonts = sorted(fontManager.ttflist, key=lambda font: (font.weight != 400, "Sans" not in font.name, font.fname))
    paths = [_default(), *(font.fname for font in fonts if "Last Resort" not in font.name and "Emoji" not in font.name)]
    path = next((path for path in paths if unusual <= _characters(path)), None)
    return (text, path) if path else ("".join(map(_as_code, text)), _default())


def _as_code(character: str) -> str:
    return character if ord(character) in _characters(_default()) else character.encode("unicode_escape").decode()


@lru_cache(maxsize=64)
def font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


@lru_cache(maxsize=4096)
def width_of(text: str, size: int) -> float:
    text, path = drawable(text)
    return font(path, size).getlength(text)


def fitted(text: str, size: int, width: float, smallest: float = 0.75) -> tuple[str, int]:
    """Returns a text and a font size that fit into `width` pixels.

    The size shrinks first, down to `smallest` times `size`. Then the middle of the text is replaced by an ellipsis. A
    number may shrink further, so that it keeps its digits.
    """
    smallest = 0.3 if _NUMBERS.fullmatch(text) else smallest
    text = text if len(text) <= 200 else text[:100] + text[-100:]
    size = max(min(size, int(size * width / max(width_of(text, size), 1))), round(smallest * size))
    kept, shown = len(text), text
    while kept > 1 and width_of(shown, size) > width:
        kept -= 1
        shown = f"{text[: kept - kept // 3]}\u2026{text[len(text) - kept // 3 :]}"
    return shown, size


def wrapped(text: str, size: int, width: float) -> list[str]:
    """Breaks a text between words into lines of at most `width` pixels."""
    lines: list[str] = []
    for word in text.split():
        if lines and width_of(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def short(count: int) -> str:
    """Formats a count in at most five characters, such as "9999" or "12.3k"."""
    if count < 10_000:
        return str(count)
    return f"{count / 1e3:.3g}k" if count < 999_500 else f"{count / 1e6:.3g}M"
