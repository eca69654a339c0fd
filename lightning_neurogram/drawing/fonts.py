"""Finds a font for a text, and makes a text fit."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

_LATIN_GREEK_CYRILLIC = 0x500


@cache
def _default() -> str:
    """matplotlib's own font, found without the cost of importing it."""
    spec = find_spec("matplotlib")
    assert spec is not None
    return str(Path(str(spec.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@cache
def _characters(path: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(path).get_charmap())


@lru_cache(maxsize=4096)
def drawable(text: str) -> tuple[str, str]:
    """The text on one line, and an installed font that has its characters. Without one, they are spelled as codes."""
    text = "".join(character if character.isprintable() else " " for character in text)
    unusual = {ord(character) for character in text if ord(character) >= _LATIN_GREEK_CYRILLIC} - {0x2026, 0x2264}
    if not unusual:
        return text, _default()
    from matplotlib.font_manager import fontManager

    fonts = sorted(fontManager.ttflist, key=lambda font: (font.weight != 400, "Sans" not in font.name, font.fname))
    paths = [_default(), *(font.fname for font in fonts if "Last Resort" not in font.name and "Emoji" not in font.name)]
    path = next((path for path in paths if unusual <= _characters(path)), None)
    return (text, path) if path else (text.encode("ascii", "backslashreplace").decode(), _default())


@lru_cache(maxsize=64)
def font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


@lru_cache(maxsize=4096)
def width_of(text: str, size: int) -> float:
    text, path = drawable(text)
    return font(path, size).getlength(text)


def fitted(text: str, size: int, width: float, smallest: float = 0.75) -> tuple[str, int]:
    """The text and a size that fit: smaller, down to `smallest` times the size, then without its middle."""
    text = text if len(text) <= 200 else text[:100] + text[-100:]
    size = max(min(size, int(size * width / max(width_of(text, size), 1))), round(smallest * size))
    kept, shown = len(text), text
    while kept > 1 and width_of(shown, size) > width:
        kept -= 1
        shown = f"{text[: kept - kept // 3]}\u2026{text[len(text) - kept // 3 :]}"
    return shown, size
