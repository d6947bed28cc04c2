"""Blank figures."""

import io
import math
from typing import Any

from matplotlib.figure import Figure


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows this, even if pyplot has never been imported."""
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()


def panels(
    count: int, width: float = 3.9, height: float = 3.1, **options: Any
) -> tuple[Figure, list[Any]]:
    """A figure with `count` axes, up to three to a row. Four make two rows, and so do ten."""
    columns = {4: 2, 10: 5}.get(count, min(count, 3))
    rows = math.ceil(count / columns)
    size = max(width * columns, 5.2), max(height * rows, 3.6)
    figure = _Figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1, **options) for i in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes
