"""CSV and JSON as Arrow tables. PyArrow parses them, and this keeps it from guessing wrong."""

import csv
import functools
import importlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from feedline._codecs.media import medium_named
from feedline._ir.errors import import_extra

_LONGEST_ROW = 64 << 20
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MADE_UP_TITLES = re.compile(r",?0(,1(,2(,\d+)*)?)?")  # by pandas
_FIRST_LINES = re.compile(rb"(?:sep=.\r?\n)?([^\r\n]*)")  # Excel may name its delimiter
_DELIMITERS = ",\t;"


def arrow(module: str = "") -> Any:
    import_extra("pyarrow", "parquet")
    return importlib.import_module(f"pyarrow.{module}".rstrip("."))


def parsed(content: bytes, texts: Collection[str]) -> Any:
    """The columns in `texts` are not taken for numbers."""
    pa, content = arrow(), _as_utf8(content)
    start = re.match(rb"\s*(.?)", content)[1]  # type: ignore[index]
    if start == b"[":
        return pa.Table.from_struct_array(pa.array(json.loads(content)))
    read = functools.partial(_from_json_lines if start == b"{" else _from_csv, content)
    table = read(known := {name: pa.string() for name in texts if start != b"{" or "." not in name})
    meant = {x: _meant(y) for x, y in zip(table.column_names, table.columns, strict=True)}
    changed = {x.name: meant[x.name] for x in table.schema if meant[x.name] != x.type}
    return read(known | changed) if changed else table


def _as_utf8(content: bytes) -> bytes:
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell redirects
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig").lstrip("\r\n").encode()
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def _meant(column: Any) -> Any:
    """PyArrow takes ids past the range of int64 for floats, which makes some of them equal."""
    pa = arrow()
    if pa.types.is_floating(column.type):
        least, most = arrow("compute").min_max(column).as_py().values()
        return pa.uint64() if most and least >= 0 and 2**63 <= most <= 2**64 else column.type
    return _without_times(column.type)


def _without_times(kind: Any) -> Any:
    """It also takes text for times, which would come back in another spelling."""
    pa = arrow()
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_times(field.type)) for field in kind])
    return pa.string() if pa.types.is_temporal(kind) else kind


def _from_json_lines(content: bytes, types: Mapping[str, Any]) -> Any:
    pa, module = arrow(), arrow("json")
    options = module.ReadOptions(block_size=_LONGEST_ROW), module.ParseOptions(pa.schema(types))
    table = module.read_json(pa.BufferReader(content), *options)
    kinds = table.schema.types
    if len(table) == 1 and all(pa.types.is_struct(x) and "0" in (y.name for y in x) for x in kinds):
        raise ValueError("it holds columns, not rows; in pandas, save it with orient='records'")
    return table


def _from_csv(content: bytes, types: Mapping[str, Any]) -> Any:
    pa, module, compute = arrow(), arrow("csv"), arrow("compute")
    lines: Any = _FIRST_LINES.match(content)
    header, content = lines[1].decode(), content[lines.start(1) :] + b"\n"
    delimiter = max(_DELIMITERS, key=lambda each: len(_cells(header, each)))
    titles = [title.strip() for title in _cells(header, delimiter)]
    is_data = any(_NUMBER.fullmatch(x) or medium_named(x) or "://" in x for x in titles)
    is_heading = len(titles) > 1 and titles[0] and not any(titles[1:])
    if is_heading or (is_data and not _MADE_UP_TITLES.fullmatch(",".join(titles))):
        raise ValueError(f"its first line must name the columns, but is {header[:80]!r}")
    quote = _has_quoting(content, delimiter) and '"'
    table = module.read_csv(
        pa.BufferReader(content),
        module.ReadOptions(block_size=_LONGEST_ROW, column_names=titles, skip_rows=1),
        module.ParseOptions(delimiter=delimiter, quote_char=quote, newlines_in_values=True),
        module.ConvertOptions(column_types=types),
    )
    columns = [
        compute.if_else(compute.equal(x, ""), None, x) if x.type == pa.string() else x
        for x in table.columns
    ]
    has_any = functools.reduce(compute.or_, map(compute.is_valid, columns))
    return pa.table(columns, titles).filter(has_any)  # spreadsheets save their empty rows


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter), [])


def _has_quoting(content: bytes, delimiter: str) -> bool:
    """Between tabs, a quote may be a caption's own. Read as quoting, it would swallow rows."""
    ends = f"{delimiter}\r\n".encode()
    quoted = re.compile(rb'"(?<![^%b]")[^"]*(?:""[^"]*)*("?)' % ends)
    spans_lines = False
    for cell in quoted.finditer(content):
        if not (cell[1] and content[cell.end() : cell.end() + 1] in ends):
            if delimiter == "\t":
                return False
            line = content.count(b"\n", 0, cell.start()) + 1
            raise ValueError(f"line {line} opens a quote that does not close at its cell's end")
        spans_lines |= b"\n" in cell[0]
    rows = content.splitlines() if spans_lines and delimiter == "\t" else []
    return len({row.count(b"\t") for row in rows if row}) != 1
