"""Counts in messages."""


def number_of(count: int, one: str, several: str = "") -> str:
    """The `count`, with the words that agree with it.

    >>> number_of(1, "mask"), number_of(0, "mask"), number_of(2, "image has", "images have")
    ('1 mask', '0 masks', '2 images have')
    """
    return f"{count} {one if count == 1 else several or f'{one}s'}"
