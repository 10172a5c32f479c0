"""Reads an Excel workbook."""

import warnings
from collections.abc import Generator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHEET_MAIN_NS

from zoo.data.dataset import Dataset
from zoo.data.limits import MAX_TABLE_BYTES
from zoo.data.matching import name_key
from zoo.data.readers.request import Request, parsing
from zoo.data.readers.tables.assembly import from_sheet
from zoo.data.readers.tables.sheet import format_cell
from zoo.data.readers.tables.text import NumberedRow, to_sheet
from zoo.errors import InputError, unknown

_NAMESPACE = f"{{{SHEET_MAIN_NS}}}"


def read_workbook(path: Path, request: Request) -> Dataset:
    with closing(_read_rows(path, request.part)) as rows:
        return from_sheet(to_sheet(rows, str(path), request, delimiter=None))


def _read_rows(path: Path, sheet_name: str | None) -> Generator[NumberedRow]:
    with parsing(f"{path} as a workbook", "Save it again as .xlsx, with no password."):
        reader = ExcelReader(path, read_only=True, data_only=True)
        with reader.archive, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
            if sum(member.file_size for member in reader.archive.infolist()) > MAX_TABLE_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_TABLE_BYTES // 2**30} GiB. "
                    "Save it as Parquet."
                )
            reader.read()
            sheet = _choose_sheet(reader.wb.worksheets, sheet_name, path)
            parts = {entry.name: link.target for entry, link in reader.parser.find_sheets()}
            with reader.archive.open(parts[sheet.title]) as xml:
                merged = _scan_cells(xml, path)
            yield from _sheet_rows(sheet, merged)


def _choose_sheet(sheets: list[Any], name: str | None, path: Path) -> Any:
    if name is not None:
        for sheet in sheets:
            if name_key(sheet.title) == name_key(name):
                return sheet
        raise unknown("sheet", name, [sheet.title for sheet in sheets])
    tables = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _has_table(sheet)]
    if len(tables) > 1:
        titles = [sheet.title for sheet in tables]
        raise InputError(
            f"{path} has tables on several sheets: {', '.join(titles)}. "
            f"Name one, as in {path}@{titles[0]}."
        )
    return (tables or sheets)[0]


def _has_table(sheet: Any) -> bool:
    """Whether it has two rows of several cells, unlike an empty sheet or a page of notes."""
    wide_rows = (cells for _, cells in _sheet_rows(sheet, {}) if sum(map(bool, cells)) > 1)
    return len(list(islice(wide_rows, 2))) == 2


def _sheet_rows(sheet: Any, merged: dict[int, list[CellRange]]) -> Generator[NumberedRow]:
    """A cell that is merged over several rows counts in each of them."""
    sheet.reset_dimensions()  # some programs record too small a range, which would cut rows off
    carried: dict[int, tuple[str, int]] = {}  # each column's merged text, and its last row
    for line, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        texts = {i: format_cell(cell) for i, cell in enumerate(cells) if cell not in (None, "")}
        for block in merged.get(line, ()):
            carried[block.min_col - 1] = texts.get(block.min_col - 1, ""), block.max_row
        if texts:
            texts |= {index: text for index, (text, last) in carried.items() if line <= last}
        yield line, [texts.get(index, "") for index in range(max(texts, default=-1) + 1)]


def _scan_cells(xml: IO[bytes], path: Path) -> dict[int, list[CellRange]]:
    """Returns the merged cells by first row, and refuses formulas that have no stored result.

    When openpyxl streams a sheet, it reports both as empty cells.
    """
    merged: dict[int, list[CellRange]] = {}
    for _, element in iterparse(xml):
        if element.tag == f"{_NAMESPACE}mergeCell":
            block = CellRange(element.get("ref"))
            merged.setdefault(block.min_row, []).append(block)
        elif element.tag == f"{_NAMESPACE}row":
            for cell in element.iterfind(f"{_NAMESPACE}c[{_NAMESPACE}f]"):
                if not cell.findtext(f"{_NAMESPACE}v") and cell.get("t") != "str":
                    raise InputError(
                        f"{path}: the formula in {cell.get('r')} has never been calculated. "
                        "Open the workbook in a spreadsheet program, and save it."
                    )
            element.clear()
    return merged
