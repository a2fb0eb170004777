"""Units of length and of time, as image files and people spell them."""

import re

_METRES = {"km": 1e3, "m": 1.0, "dm": 0.1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9}
_METRES |= {"Å": 1e-10, "pm": 1e-12, "in": 0.0254, "ft": 0.3048, "yd": 0.9144, "mi": 1609.344}
_SECONDS = {"µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_PREFIXES = {"kilo": "k", "": "", "deci": "d", "centi": "c", "milli": "m", "micro": "µ"}
_PREFIXES |= {"nano": "n", "pico": "p"}
_WORDS = {f"{x}{end}": f"{own}m" for x, own in _PREFIXES.items() for end in ("meter", "metre")}
_WORDS |= {"micron": "µm", "um": "µm", "angstrom": "Å", "inch": "in", "inche": "in", "foot": "ft"}
_WORDS |= {"feet": "ft", "sec": "s", "second": "s", "msec": "ms", "minute": "min", "hr": "h"}
_WORDS |= {"hour": "h", "day": "d"}
_NO_UNIT = ("", "pixel", "px", "reference frame", "unit")


def symbol(unit: str) -> str | None:
    """The usual spelling. None if it stands for no calibration at all.

    >>> symbol("micrometers"), symbol("\\\\u00B5m"), symbol("a.u."), symbol("pixels")
    ('µm', 'µm', 'a.u.', None)
    """
    text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda found: chr(int(found[1], 16)), unit)  # ImageJ's
    text = text.strip().replace("\u03bc", "µ").replace("\u212b", "Å")
    word = text.lower().removesuffix("s")
    return None if word in _NO_UNIT and text != "s" else _WORDS.get(word, text)


def factor(unit: str, to: str) -> float | None:
    """What turns lengths in one unit into another. None if one of two is unknown."""
    unit, to = symbol(unit) or unit, symbol(to) or to
    if unit == to:
        return 1.0
    return float(f"{_METRES[unit] / _METRES[to]:.15g}") if {unit, to} <= _METRES.keys() else None


def in_seconds(value: float, unit: str) -> float | None:
    return value * _SECONDS[own] if (own := symbol(unit)) in _SECONDS else None
