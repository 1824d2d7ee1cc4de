"""A table as a person typed it or a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import dropwhile

from fhbuild.records.values import Json, amount

_SEPARATORS = ",;\t|"
_UNKNOWN = ("", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"\$? ?(?P<digits>[0-9][0-9., ']*|[.,][0-9]+)(?P<exponent>e[-+]?[0-9]+)? ?(?P<unit>[$%]|usd)?")
_GROUPED = {mark: re.compile(rf"[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+") for mark in ".,"}


def read_table(content: str, required: Collection[str], numbers: Collection[str]) -> list[Json] | None:
    """Its rows without their empty values, each with its line as `line`. None if no row names the `required` columns.

    Rows above that one, and rows that start with #, are comments. The columns in `numbers` are read as such.
    """
    content = unicodedata.normalize("NFKC", content)
    for separator in _SEPARATORS:
        rows = dropwhile(lambda row: not set(required) <= set(map(_column, row[1])), _rows(content, separator))
        if header := next(rows, None):
            columns = list(map(_column, header[1]))
            if repeated := [name for name in (*required, *numbers) if columns.count(name) > 1]:
                raise ValueError(f"line {header[0]} names the column {repeated[0]} twice")
            records = [_record(line, values, columns) for line, values in rows if list(map(_column, values)) != columns]
            return _with_numbers(records, numbers, separator)
    return None


def _column(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _rows(content: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True)
    for row in reader:
        values = [value.strip() for value in row]
        if any(values) and not values[0].startswith(("#", "```")):
            yield reader.line_num, values


def _record(line: int, values: list[str], columns: list[str]) -> Json:
    if any(values[len(columns) :]):
        raise ValueError(f"line {line} has more values than there are columns")
    return {name: value for name, value in zip(columns, values, strict=False) if value} | {"line": line}


def _with_numbers(records: list[Json], numbers: Collection[str], separator: str) -> list[Json]:
    texts = [record[name] for record in records for name in numbers if name in record]
    marks = {_decimal_mark(value) for value in texts} - {None}
    if len(marks) > 1:
        raise ValueError("some numbers have a decimal point and some a decimal comma; use one of them")
    is_plain = separator == "," and not any("," in value for value in texts)
    mark = marks.pop() if marks else "." if is_plain else None
    for record in records:
        for name in record.keys() & numbers:
            try:
                record[name] = _number(record[name].lower(), mark)
            except ValueError:
                problem = f"line {record['line']}: {name} is {record[name][:40]!r}"
                raise ValueError(f"{problem}; write a plain number such as 0.25, or leave it empty") from None
    return records


def _decimal_mark(value: str) -> str | None:
    """None if it has no mark, or one that could as well group thousands."""
    found = _NUMBER.fullmatch(value.lower())
    digits = found["digits"].strip() if found else ""
    marks = re.findall("[.,]", digits)
    return marks[-1] if marks and not _GROUPED[marks[-1]].fullmatch(digits) else None


def _number(value: str, mark: str | None) -> float | None:
    """`mark` is the file's decimal mark. With none known, 1,234 and 1.234 could each be either number."""
    if value in _UNKNOWN:
        return None
    found = _NUMBER.fullmatch(" ".join(value.split()))
    if found is None or (mark is None and re.search("[.,]", value)):
        raise ValueError
    point, grouping = (",", ".") if mark == "," else (".", ",")
    whole, _, fraction = re.sub("[ ']", "", found["digits"]).partition(point)
    if grouping in whole and not _GROUPED[grouping].fullmatch(whole):
        raise ValueError
    number = amount(float(f"{whole.replace(grouping, '')}.{fraction or 0}{found['exponent'] or ''}"))
    if number is None:
        raise ValueError
    return number / 100 if found["unit"] == "%" else number
