"""Reading and writing CSV files that pass through spreadsheets."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from modeling_dgcm.atomic import staged
from modeling_dgcm.errors import InputError

DELIMITERS = ",;\t|"
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|N/A|ERROR!)")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip()).casefold()


def read_table(path: str | Path, required_columns: Sequence[str]) -> list[dict[str, str]]:
    """The rows of a CSV file, by lower-case column name, with cells stripped of spaces.

    The header is the first line that has all of `required_columns`, which also shows the delimiter. Lines above it,
    empty rows and repeats of the header are passed over.
    """
    text = read_text(Path(path))
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                header = [_column_name(cell) for cell in cells]
                if set(required_columns) <= set(header):
                    return _rows(path, header, required_columns, ((reader.line_num, row) for row in reader))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    raise InputError(f"{path} has no header line with the columns {', '.join(required_columns)}.")


def _rows(
    path: str | Path, header: list[str], required: Sequence[str], lines: Iterable[tuple[int, list[str]]]
) -> list[dict[str, str]]:
    if repeated := [name for name in required if header.count(name) > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]}.")
    rows = []
    for line, cells in lines:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or [_column_name(cell) for cell in cells] == header:
            continue
        if any("\n" in cell for name, cell in zip(header, cells, strict=False) if name in required):
            raise InputError(f"{path}, line {line}: a cell runs over several lines. Is a quotation mark unclosed?")
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line}: {len(cells)} cells, but the header has {len(header)}.")
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        for name in required:
            if _SPREADSHEET_ERROR.fullmatch(row[name]):
                raise InputError(
                    f"{path}, line {line}: {name} is {row[name]}. A spreadsheet took the value for a formula, as it "
                    "does with ids that start with '-'. Use the original file, or import the column as text."
                )
        rows.append(row)
    return rows


def write_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Write a CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")):
            return f"'{value}"
        return round(value, 6) if isinstance(value, float) else value

    with staged(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
