"""Fills the manual's tables from the result files.

A page has `<!-- table NAME -->` and `<!-- end -->` around the table that a script writes as NAME.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from experiments.helpers import records
from experiments.helpers.records import ROOT, Record

FILES = ROOT / "docs/results/files"
_BLOCK = re.compile(r"<!-- table (\w+) -->\n.*?<!-- end -->", re.S)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def published() -> list[Record]:
    return [records.load(path) for path in sorted(FILES.glob("*.json"))]


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def _method(record: Record) -> str:
    command = " ".join([f"experiments.{record.script}", *record.flags])
    facts = [_counted(len(record.seeds), "seed")] * bool(record.seeds)
    facts += [f"{_counted(record.cores, 'core')} of {record.processor}", f"JAX {record.jax}"]
    return f"`{command}` at {record.commit}: {', '.join(facts)}."


def filled(text: str, given: Iterable[Record]) -> str:
    """Each table is followed by a line on how it was made."""
    by_table = {name: record for record in given for name in record.tables}

    def block(found: re.Match[str]) -> str:
        record = by_table[name := found[1]]
        parts = f"<!-- table {name} -->", records.as_markdown(record.tables[name]), _method(record)
        return "\n\n".join([*parts, "<!-- end -->"])

    return _BLOCK.sub(block, text)


def fill_pages() -> None:
    given = published()
    for page in pages():
        page.write_text(filled(page.read_text("utf-8"), given), "utf-8")
