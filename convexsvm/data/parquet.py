"""Parquet files, read by pyarrow."""

import io

import pandas as pd

from convexsvm._utils.text import quote_text
from convexsvm.data.cells import clean_cell
from convexsvm.data.source import check_size, import_optional, translate_errors
from convexsvm.data.table import Table


def read_parquet(content: bytes) -> Table:
    parquet = import_optional("pyarrow.parquet", extra="parquet")
    with translate_errors("Parquet file"):
        metadata = parquet.read_metadata(io.BytesIO(content))
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        # Run-length and dictionary encoding can make the uncompressed size far less than decoded.
        check_size(
            sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
        )
        table = parquet.ParquetFile(io.BytesIO(content)).read()
        frame = table.to_pandas(integer_object_nulls=True)
        # pyarrow restores the categorical dtype only for strings.
        declared = (table.schema.pandas_metadata or {}).get("columns", [])
        nominal_names = {each["name"] for each in declared if each["pandas_type"] == "categorical"}

    # A pandas index is the row names if it is unnamed or holds distinct integers. Otherwise it
    # is read as columns.
    named_levels = [level for level in frame.index.names if level is not None]
    description = "a Parquet file"
    if named_levels and frame.index.dtype.kind in "iu" and frame.index.is_unique:
        description += f", without its index {quote_text(str(named_levels.pop()))}"
    frame = frame.reset_index(named_levels, allow_duplicates=True) if named_levels else frame
    # Another library may have kept pandas' index column and dropped the metadata that marks it.
    frame = frame.loc[:, [not str(name).startswith("__index_level_") for name in frame.columns]]
    columns = []
    for name, series in frame.items():
        if name in nominal_names:
            series = series.astype("category")
        elif series.dtype == object:
            series = series.map(_format_cell, na_action="ignore")
        elif series.dtype.kind == "m":
            series = series.dt.total_seconds()
        columns.append(series.array)
    names = [clean_cell(str(name)) for name in frame.columns]
    frame = pd.DataFrame(dict(enumerate(columns)), index=range(1, len(frame) + 1))
    return Table(frame, names, description, {"format": "parquet"})


def _format_cell(cell: object) -> str:
    """Return a binary string, a list or a struct as text, which is hashable."""
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
