"""Lists of classes as files: names, tables, YOLO's `data.yaml` and CVAT's `labelmap.txt`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from miml_jax.errors import InputError
from miml_jax.io.files import read_text
from miml_jax.io.rows import Row, column_key, find_column, plain, read_rows, split_header

_NAMES = {"class", "classes", "name", "names", "label", "labels", "category", "categories"}
_NAMES |= {
    f"{first}{last}" for first in ("class", "label", "category") for last in ("name", "names")
}
_INDICES = {"index", "idx", "id", "value", "pixelvalue", "classid", "labelid", "classindex"}
_COLOURS = {"color", "colour", "hex", "hexcolor", "hexcolour", "rgb"}
_HEX = re.compile(r"#[0-9a-fA-F]{6}")
_LABEL_MAP = re.compile(r"([^:]+):(?:(\d+), ?(\d+), ?(\d+))?:[^:]*:[^:]*")


class Entry(NamedTuple):
    where: str
    name: str
    number: int  # its value in a mask of indices
    colour: Sequence[int] = ()


def _whole(cell: str, where: str, limit: int, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text := plain(cell)) or int(text) > limit:
        raise InputError(f"{where}: expected {what} from 0 to {limit}.")
    return int(text)


def _colour(cells: Sequence[str], where: str) -> list[int]:
    if len(cells) == 1 and re.fullmatch(r"#?[0-9a-fA-F]{6}", cells[0]):
        return list(bytes.fromhex(cells[0][-6:]))
    parts = re.split(r"[ ,]+", cells[0].strip("()[] ")) if len(cells) == 1 else cells
    what = "a colour as #rrggbb, or class,r,g,b with whole numbers"
    return [_whole(part, where, 255, what) for part in (parts if len(parts) == 3 else [""])]


def _from_yaml(path: Path) -> list[Entry]:
    try:  # every value stays text, or a class `no` would be a truth value
        names = yaml.load(read_text(path), yaml.BaseLoader)["names"]
    except (yaml.YAMLError, LookupError, TypeError, RecursionError, OverflowError) as error:
        raise InputError(f"{path} is not YAML with a list of `names`, as YOLO's is.") from error
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise InputError(f"{path}: `names` is not a list of names.")
    where = str(path)
    entries = (Entry(where, n, _whole(key, where, 65535, "indices")) for key, n in names.items())
    return sorted(entries, key=lambda entry: entry.number)


def _columns(header: list[str], body: list[Row]) -> tuple[int, int | None, list[int]] | None:
    """Of the name, the index and the colour. None for a plain list."""
    if header:
        channels = [find_column(header, {word, word[0]}) for word in ("red", "green", "blue")]
        colour = channels if None not in channels else [find_column(header, _COLOURS)]
        name, index = find_column(header, _NAMES), find_column(header, _INDICES)
        is_numbers = all(
            plain("".join(row.cells[name : (name or 0) + 1])).isdigit() for row in body
        )
        others = [c for c in range(len(header)) if c not in (name, index, *colour)]
        if index is None and name is not None and is_numbers and others:  # as in `label,name`
            name, index = others[0], name
        found = [column for column in colour if column is not None]
        return name if name is not None else (others or [0])[0], index, found
    wide = next((row.cells for row in body if len(row.cells) > 1), [])
    numbers = [plain(cell).isdigit() for cell in wide]
    if not (any(numbers) or any(map(_HEX.fullmatch, wide))):
        return None
    if numbers[0] and len(wide) == 4 and not numbers[3]:  # CamVid's r,g,b,name
        return 3, None, [0, 1, 2]
    if numbers[0] and len(wide) != 4:
        return 1, 0, list(range(2, len(wide)))
    return (0, 1, []) if numbers[1:] == [True] else (0, None, list(range(1, len(wide))))


def _from_rows(rows: list[Row]) -> list[Entry]:
    rows = [row for row in rows if not row.cells[0].startswith("# ")]
    if len(rows) == 1 and not any(cell.isdigit() or _HEX.fullmatch(cell) for cell in rows[0].cells):
        rows = [Row(rows[0].where, [name]) for name in rows[0].cells if name]
    is_table = 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)
    titled = [
        row for row in rows[:6] if len(row.cells) > 1 and not any(map(str.isdigit, row.cells))
    ]
    header, body = split_header(
        rows, {"r", "red", *_NAMES, *_INDICES} if is_table and titled else ()
    )
    if any(map(str.isdigit, header)) or any(map(_HEX.fullmatch, header)):
        header, body = [], rows
    if not header and len(rows) > 1 and [*map(column_key, rows[0].cells)] in ([n] for n in _NAMES):
        body = rows[1:]
    # LabelMe's lists start with __ignore__, which takes no index.
    body = [row for row in body if row.cells[0] != "__ignore__"]
    if (columns := _columns(header, body)) is None:
        for where, cells in body:
            if re.match(r"(nc|names|\d+) ?:( |$)|[-{\[<]( |$)|[{\[]\"|<\?xml", cells[0]):
                raise InputError(f"{where}: expected a name alone. YAML needs the suffix .yaml.")
        return [Entry(where, ", ".join(cells), at) for at, (where, cells) in enumerate(body)]
    (name, index, colour), entries = columns, []
    for at, (where, given) in enumerate(body):
        cells = given + [""] * (1 + max(name, index or 0, *colour))
        number = at if index is None else _whole(cells[index], where, 65535, "an index")
        shade = _colour([cells[column] for column in colour], where) if colour else ()
        entries.append(Entry(where, cells[name], number, shade))
    return entries


def read_entries(path: Path) -> list[Entry]:
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path)
    numbered = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    lines = {f"{path}, line {n}": line for n, line in numbered if line and line[0] != "#"}
    if not any(map(_LABEL_MAP.fullmatch, lines.values())):
        return _from_rows(read_rows(path, has_totals=False))
    entries = []
    for index, (where, line) in enumerate(lines.items()):
        if not (found := _LABEL_MAP.fullmatch(line)):
            raise InputError(f"{where}: expected label:r,g,b:: as in the other lines.")
        colour = _colour(found.groups()[1:], where) if found[2] else ()
        entries.append(Entry(where, found[1], index, colour))
    return entries
