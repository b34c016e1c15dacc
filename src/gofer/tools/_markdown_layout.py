"""The numbers of an HTML list's items and the columns of a table's cells, for Markdown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

Given = Mapping[str, str | None]  # a tag's attributes
_LONGEST_REPEAT = 80  # a longer cell is referred to, and not written again
_MOST_REPEATS = 50_000  # on one page, since a few tags can ask for billions
_ROMAN = (("c", 100), ("xc", 90), ("l", 50), ("xl", 40), ("x", 10), ("ix", 9), ("v", 5), ("iv", 4))


class Lists:
    """Writes the markers of list items to `parts`."""

    def __init__(self, parts: list[str]) -> None:
        self._parts = parts
        self.open: list[_List] = []

    def start(self, tag: str, given: Given) -> None:
        style = (given.get("type") or "1") if tag == "ol" else None
        start, step = _integer(given, "start"), -1 if "reversed" in given else 1
        self.open.append(_List(style, start, step, []))

    def item(self, given: Given) -> None:
        self._parts.append(f"\n{'  ' * min(len(self.open) - 1, 8)}- ")
        if self.open and self.open[-1].style:
            self.open[-1].items.append((len(self._parts) - 1, _integer(given, "value")))

    def end(self) -> None:
        """Number the items. It waits until now, as a reversed list counts down from its length."""
        if not self.open:
            return
        ended = self.open.pop()
        number = ended.start
        if number is None:
            number = len(ended.items) if ended.step < 0 else 1
        for index, own in ended.items:
            number = number if own is None else own
            self._parts[index] = self._parts[index].replace("-", f"{_label(number, ended.style)}.")
            number += ended.step


@dataclass
class _List:
    style: str | None  # 1, a, A, i or I; None for bullets
    start: int | None
    step: int
    items: list[tuple[int, int | None]]  # each marker's place in the parts, and its own number


def _label(number: int, style: str | None) -> str:
    if style in ("a", "A") and 1 <= number <= 26:
        return chr(ord(style) + number - 1)
    if style in ("i", "I") and 1 <= number < 400:
        text = ""
        for letters, worth in (*_ROMAN, ("i", 1)):
            count, number = divmod(number, worth)
            text += letters * count
        return text.upper() if style == "I" else text
    return str(number)


class _Table:
    def __init__(self) -> None:
        self.rows = self.column = 0
        self.in_row = False
        self.cell: tuple[int, int, int] | None = None  # its place in the parts, width and height
        self.from_above: dict[int, tuple[str, int]] = {}  # by column: the text and its last row


class Tables:
    """Writes the bars of tables to `parts`. A cell that spans is repeated in each place."""

    def __init__(self, parts: list[str]) -> None:
        self._parts = parts
        self._open = [_Table()]  # the first takes rows that stand outside any table
        self._repeats = 0

    @property
    def in_row(self) -> bool:
        return self._open[-1].in_row

    def start(self) -> None:
        self._open.append(_Table())

    def end(self) -> None:
        self.end_row()
        self._open[-1:] = [] if len(self._open) > 1 else [_Table()]

    def end_section(self) -> None:
        """No cell spans from a table's head into its body."""
        self.end_row()
        self._open[-1].from_above.clear()

    def start_row(self) -> None:
        self.end_row()
        table = self._open[-1]
        table.in_row, table.rows, table.column = True, table.rows + 1, 0
        self._parts.append("\n")

    def end_row(self) -> None:
        table = self._open[-1]
        if not table.in_row:
            return
        self._end_cell(table)
        last = max(table.from_above, default=-1) if self._repeats < _MOST_REPEATS else -1
        self._fill_from_above(table)
        while table.column <= last and self._may_repeat():  # a row with too few cells
            self._write(table, "")
            self._fill_from_above(table)
        table.in_row = False
        self._parts.append(" |" + f"\n{'| --- ' * table.column}|" * (table.rows == 1))

    def start_cell(self, given: Given) -> None:
        table = self._open[-1]
        if not table.in_row:
            self.start_row()
        self._end_cell(table)
        self._fill_from_above(table)
        self._write(table, "")
        height = _integer(given, "rowspan")
        height = _MOST_REPEATS if height == 0 else height or 1  # 0 reaches to the section's end
        table.cell = len(self._parts), min(_integer(given, "colspan") or 1, 100), height

    def _end_cell(self, table: _Table) -> None:
        if table.cell is None:
            return
        (start, width, height), table.cell = table.cell, None
        if width <= 1 and height <= 1:
            return
        text = "".join(self._parts[start : start + _LONGEST_REPEAT + 1])
        is_short = len(text) <= _LONGEST_REPEAT and "\n" not in text
        for offset in range(max(width, 1)):
            if not self._may_repeat():
                break
            if offset:
                self._write(table, text.strip() if is_short else "(as left)")
            if height > 1:
                below = text.strip() if is_short else "(as above)"
                table.from_above[table.column - 1] = below, table.rows + height - 1

    def _fill_from_above(self, table: _Table) -> None:
        """Write the cells of earlier rows that span into the next columns of this one."""
        while table.column in table.from_above and self._may_repeat():
            text, last_row = table.from_above[table.column]
            if last_row <= table.rows:
                del table.from_above[table.column]
            if last_row >= table.rows:
                self._write(table, text)

    def _write(self, table: _Table, text: str) -> None:
        self._parts.append(f"{' | ' if table.column else '| '}{text}")
        table.column += 1

    def _may_repeat(self) -> bool:
        self._repeats += 1
        return self._repeats <= _MOST_REPEATS


def _integer(given: Given, name: str) -> int | None:
    found = re.match(r"\s*([-+]?\d{1,9})", given.get(name) or "")
    return int(found[1]) if found else None
