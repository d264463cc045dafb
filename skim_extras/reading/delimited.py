"""Tables whose cells are parted by tabs, semicolons or commas; and plain text, which has a text to a line."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import skim

from ..terminal import say
from .columns import Cells, Table, Wanted, choose_columns, names_taken
from .files import MAX_LINE, Lines, suffix_of
from .labels import meaning

DELIMITERS = "\t;,"
NO_DELIMITER = "\x1f"  # for a single column, whose texts may hold any of those
TOP = 20  # the lines in which a header is looked for
IF_A_HEADER = "If it is a header, give a column by its name, or delete that row"
USE_ROWS = "read it in Python, and give skim.run its rows"


@dataclass
class Layout:
    """One way to read a file, with the evidence for it."""

    at: int  # the line of the header, or of the first row, from 0
    delimiter: str
    cells: list[str]  # of that line
    has_columns: bool  # that line holds the delimiter
    named: int  # how many of the wanted columns it names. With none it is no header.
    is_tight: bool  # it has several cells, and no space after a comma or semicolon, as prose would have
    delimited: int  # how many of the top lines hold the delimiter


def read_delimited(lines: Lines, wanted: list[Wanted]) -> Table:
    name = lines.name
    csv.field_size_limit(MAX_LINE)
    top = top_lines(lines, 1 if lines.is_endless else TOP)
    layout = find_layout(top, wanted, name)
    may_be_a_table = wanted[0].flag or (layout.named and layout.is_tight)
    if lines.is_endless and may_be_a_table:  # a header needs no answer, so a row can be waited for
        top = top_lines(lines, 2 if layout.named else TOP)
        layout = find_layout(top, wanted, name)
    filled = filled_lines(top)

    may_be_plain = is_left_to_skim(wanted) and suffix_of(name) not in (".csv", ".tsv")
    has_header = layout.named and layout.is_tight and layout.at == filled[0] and len(filled) > 1
    if may_be_plain and not has_header:
        return read_plain_text(lines, wanted)

    is_empty = not top[filled[0]].strip()
    is_parted = layout.delimited >= max(1, 0.8 * (len(filled) - 1))  # prose has commas too, but in fewer lines
    if len(wanted) > 1 and not (layout.named or is_parted or is_empty):
        problem = f"{name} has no header that skim knows, and no tab, semicolon or comma between text and label"
        raise skim.SkimError(f"{problem}: save it as CSV, or {USE_ROWS}")
    if layout.named and layout.at > filled[0]:
        say(f"{name}: line {layout.at + 1} is taken as the header")
    return read_rows(lines, layout, wanted, may_be_plain)


def is_left_to_skim(wanted: list[Wanted]) -> bool:
    """Whether it is a file to predict, and no flag chooses its column."""
    return len(wanted) == 1 and not wanted[0].flag


def are_numbered(wanted: list[Wanted]) -> bool:
    return all(want.is_numbered for want in wanted)


def read_plain_text(lines: Lines, wanted: list[Wanted]) -> Table:
    top = list(itertools.islice(lines.ready, TOP)) or [""]  # a note is no reason to wait for a pipe
    layout = find_layout(top, wanted, lines.name)
    has_tabs = all("\t" in top[at].strip() for at in filled_lines(top))
    if has_tabs or (layout.named and layout.has_columns):
        say(f"{lines.name} is read as a text to a line: if it is a table, give --text-column NAME or NUMBER")
    return Table((line.strip(),) if line.strip() else () for line in lines)


def top_lines(lines: Lines, count: int) -> list[str]:
    """The first lines, as far as `count` that hold more than delimiters. There is one at least."""
    top = []
    for line in itertools.islice(lines.ahead(), 10_000):
        top.append(line)
        count -= is_filled(line)
        if count == 0:
            break
    return top or [""]


def is_filled(line: str) -> bool:
    return bool(line.strip('\t;," \n'))


def filled_lines(top: list[str]) -> list[int]:
    return [at for at, line in enumerate(top) if is_filled(line)] or [0]


def find_layout(top: list[str], wanted: list[Wanted], name: str) -> Layout:
    filled = filled_lines(top)
    with skim.refusing(f"{name} has a broken row near its top", "check its quotes", csv.Error):
        layouts = [layout_at(top, at, delimiter, wanted) for at in filled for delimiter in DELIMITERS]

    def likeness(layout: Layout) -> tuple[int, bool, int]:
        like_a_header = layout.named > 0 and width_of(layout.cells) > 1 and layout.at in filled[:2]
        return layout.named, like_a_header, layout.delimited

    best = max(layouts, key=likeness)  # the first of equals
    # A lone text column may be full of commas, so only a file with labels is sure to be wider than its title.
    if best.named or len(wanted) == 1 or are_numbered(wanted):
        return best
    # No column will be found. The refusal should list the header's names, and not a title.
    headers = [layout for layout in layouts if layout.delimiter == best.delimiter and width_of(layout.cells) > 1]
    return headers[0] if headers else best


def layout_at(top: list[str], at: int, delimiter: str, wanted: list[Wanted]) -> Layout:
    cells = cells_at(top, at, delimiter)
    named = sum(want.is_named_in(cells) for want in wanted)
    unquoted = re.sub(r'"[^"]*"', '""', top[at])
    is_spaced = delimiter != "\t" and f"{delimiter} " in unquoted
    is_tight = width_of(cells) > 1 and not is_spaced
    # Where there may be no header, a text can pass for one, and the rows above it would be lost. Only a title may be.
    if named and (is_left_to_skim(wanted) or are_numbered(wanted)):
        above = [width_of(cells_at(top, line, delimiter)) for line in filled_lines(top) if line < at]
        follows_a_title = is_tight and all(width < width_of(cells) for width in above)
        if above and not follows_a_title:
            named = 0
    delimited = sum(delimiter in line for line in top if is_filled(line))
    has_columns = len(cells) > 1 or delimiter in top[at]
    return Layout(at, delimiter, cells, has_columns, named, is_tight, delimited)


def cells_at(top: list[str], at: int, delimiter: str) -> list[str]:
    """The cells of the row that starts on a line. A name in quotes may go on over the next few."""
    try:
        return next(csv.reader(top[at : at + 5], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:  # its quote marks are only text
        return next(csv.reader([top[at]], delimiter=delimiter, skipinitialspace=True))


def width_of(cells: list[str]) -> int:
    return sum(map(bool, cells))


def read_rows(lines: Lines, layout: Layout, wanted: list[Wanted], may_be_plain: bool) -> Table:
    name = lines.name
    is_headerless = not layout.named and are_numbered(wanted)
    while not is_headerless and lines.taken < layout.at:
        next(lines)
    delimiter = layout.delimiter if layout.has_columns else NO_DELIMITER
    rows = even_rows(lines, delimiter, may_be_plain)
    first = next(filter(None, rows), [])
    columns = choose_columns(first, wanted, name)
    if not is_headerless:
        return Table(cells_in(rows, columns), names_taken(first, columns, wanted, name))
    every = cells_in(itertools.chain([first], rows), columns)
    if len(wanted) > 1:
        every = doubting_the_first(every, name)
    say(f"{name}: the first row is taken as data. {IF_A_HEADER}")
    return Table(every)


def cells_in(rows: Iterable[list[str]], columns: list[int]) -> Iterator[Cells]:
    for row in rows:
        yield tuple([row[column] for column in columns]) if row else ()


def doubting_the_first(rows: Iterator[Cells], name: str) -> Iterator[Cells]:
    """The rows of a table with no header, unless the first has a label that no other has."""
    text, first_label = next(rows)
    yield text, first_label
    is_shared = False
    for text, label in filter(None, rows):
        is_shared = is_shared or meaning(label) == meaning(first_label)
        yield text, label
    skim.require(is_shared, f"the first row of {name} may be a header, since no other has its label. {IF_A_HEADER}")


def even_rows(lines: Lines, delimiter: str, may_be_plain: bool) -> Iterator[list[str]]:
    """Each row, as wide as the first; and for a blank line, an empty list."""
    width = 0
    blanks = 0  # since the last row
    for where, cells in parsed_rows(lines, delimiter):
        if not cells:
            blanks += 1
            yield []
            continue
        width = width or len(cells)
        is_long = any(cells[width:])
        is_short = may_be_plain and len(cells) < width  # in a file that is surely a table, the rest are empty
        if is_long or is_short:
            problem = f"{lines.name}, line {where} has {'more' if is_long else 'fewer'} cells than the first row"
            remedy = f"check its quotes. If they are single quotes, {USE_ROWS}"
            if may_be_plain:
                remedy = "for a table, give --text-column. For a text to a line, start with one that names no column"
            raise skim.SkimError(f"{problem}: {remedy}")
        # A spreadsheet saves an empty cell of a single column as a blank line. In a wider table it leaves delimiters.
        if width == 1:
            yield from itertools.repeat([""], blanks)
        blanks = 0
        yield cells[:width] + [""] * (width - len(cells))


def parsed_rows(lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line on which each row starts, and its cells."""
    quotes_are_in_doubt = delimiter == "\t" or (delimiter == NO_DELIMITER and suffix_of(lines.name) == ".tsv")
    quote: str | None = '"'
    for line in lines:
        where = lines.taken
        if quotes_are_in_doubt and re.search('(^|\t) *"', line):
            quote = '"' if is_quoted(itertools.chain([line], lines.ahead())) else None
            quotes_are_in_doubt = False
        from_here = itertools.chain([line], lines)  # a quoted cell may go on over more lines
        try:
            row = next(csv.reader(from_here, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise skim.SkimError(f"{lines.name}, line {where}: a broken row ({error}): check its quotes") from error
        yield where, [cell.strip() for cell in row] if line.strip(" \n") else []


def is_quoted(lines: Iterable[str]) -> bool:
    """Whether a TSV has a spreadsheet's quoting. In most a quote mark is only text, and would break or merge rows."""
    parsed, unparsed = itertools.tee(lines)
    reader = csv.reader(parsed, delimiter="\t", skipinitialspace=True, strict=True)
    start = 0
    try:
        for row in reader:
            own_lines = itertools.islice(unparsed, reader.line_num - start)
            widths = [line.count("\t") + 1 for line in own_lines if line.strip()]
            if len(widths) > 1 and min(widths) >= len(row) > 1:  # each of its lines is a whole row
                return False
            start = reader.line_num
    except csv.Error:
        return False
    return True
