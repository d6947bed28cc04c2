"""Writes a table in several text formats. Its first row is the heading.

Each format escapes the cells, so that their text is never read as markup or as a formula.
"""

import csv
import io
import re
from collections.abc import Callable, Sequence

type Rows = Sequence[Sequence[str | float | None]]

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho
    sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
_LATEX = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"${c}$" for c in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    **{c: f"$\\{name}$" for c, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)},
}


class Precise(float):
    """A number that is shown to its own count of significant digits, and not to four."""

    digits: int

    def __new__(cls, value: float, digits: int) -> "Precise":
        number = super().__new__(cls, value)
        number.digits = digits
        return number


def _texts(rows: Rows) -> list[list[str]]:
    def text(cell: str | float | None) -> str:
        if isinstance(cell, float):
            return f"{cell:.{getattr(cell, 'digits', 4)}g}"
        return "-" if cell is None else re.sub(r"[\x00-\x1f\x7f]", " ", str(cell))

    return [[*map(text, row)] for row in rows]


def aligned(rows: Rows) -> str:
    cells = _texts(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def markdown(rows: Rows) -> str:
    heading, *body = [[re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", x) for x in r] for r in _texts(rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))


def latex(rows: Rows) -> str:
    """A `tabular`, which needs no package for Latin or Greek text."""
    escaped = [[cell.translate(str.maketrans(_LATEX)) for cell in row] for row in _texts(rows)]
    heading, *body = (" & ".join(row) + r" \\" for row in escaped)
    begin = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join([begin, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}"])


def comma_separated(rows: Rows) -> str:
    """Numbers keep all their digits. Text that a spreadsheet would run gets a leading quote."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{x}" if isinstance(x, str) and re.match(r"\s*[-=+@]", x) else x for x in row]
        for row in rows
    )
    return text.getvalue().removesuffix("\n")


FORMATS: dict[str, Callable[[Rows], str]] = {
    "text": aligned,
    "csv": comma_separated,
    "markdown": markdown,
    "latex": latex,
}
