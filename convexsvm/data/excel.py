"""Excel workbooks, read by openpyxl. A sheet is then parsed as its CSV export would be."""

import csv
import io

from convexsvm._utils.text import format_list, quote_text
from convexsvm.data.cells import format_label
from convexsvm.data.dataset import Samples
from convexsvm.data.delimited import read_delimited
from convexsvm.data.dialect import detect_decimal_mark
from convexsvm.data.options import ReadOptions
from convexsvm.data.source import check_size, import_optional, prefix_errors, translate_errors
from convexsvm.data.table import build_samples
from convexsvm.errors import InputError


def read_excel(file_name: str, content: bytes, options: ReadOptions) -> Samples:
    with translate_errors("workbook"):
        sheet_name, rows, all_names = _load_sheet(content, options.sheet)
    other_names = format_list([name for name in all_names if name != sheet_name])
    hint = f" (--sheet selects another: {other_names})" if other_names else ""
    source = f"sheet {quote_text(sheet_name)}{hint}"

    text_cells = (cell for row in rows for cell in row if isinstance(cell, str))
    decimal_mark = detect_decimal_mark(text_cells) or "."  # of numbers stored as text
    with prefix_errors(source):
        table = read_delimited(_export_csv(rows, decimal_mark), ",", decimal_mark)
        header_row = table.facts["header_line"]
        header = f"a header on row {header_row}" if header_row else "no header"
        facts = table.facts | {"format": "xlsx", "sheet": sheet_name, "separator": None}
        table = table._replace(description=f"{source}, with {header}", facts=facts)
        return build_samples(file_name, table, options)


def _load_sheet(content: bytes, name: str | None) -> tuple[str, list[list[object]], list[str]]:
    openpyxl = import_optional("openpyxl", extra="excel")
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    names = [sheet.title for sheet in workbook.worksheets]
    for sheet in workbook.worksheets:
        is_visible = sheet.sheet_state == "visible"
        if not (is_visible if name is None else sheet.title.casefold() == name.casefold()):
            continue
        sheet.reset_dimensions()  # some writers declare wrong ones
        rows, cell_count = [], 0
        for values in sheet.values:
            check_size(8 * (cell_count := cell_count + len(values)))
            rows.append(row := list(values))
            while row and row[-1] is None:  # cells that only have a style
                row.pop()
        if any(rows):
            return sheet.title, rows, names
    subject = "sheet" if name is None else f"sheet {quote_text(name)}"
    raise InputError(f"there is no {subject} with data. --sheet takes {format_list(names)}.")


def _export_csv(rows: list[list[object]], decimal_mark: str) -> str:
    width = max(map(len, rows))
    check_size(width * len(rows))
    export = io.StringIO()
    csv.writer(export, lineterminator="\n").writerows(
        [_format_cell(cell, decimal_mark) for cell in row] + [""] * (width - len(row))
        for row in rows
    )
    return export.getvalue()


def _format_cell(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, float):
        return format_label(str(cell)).replace(".", decimal_mark)
    # Without line breaks, line numbers equal row numbers.
    return "" if cell is None else " ".join(str(cell).splitlines())
