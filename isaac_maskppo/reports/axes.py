"""The axis that every learning curve has."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator


def over_steps(panel: Axes) -> None:
    """Whole steps from 0: a short stretch of a long run would get labels such as 1.000024M, which run together."""
    panel.set_xlabel("environment steps")
    panel.set_xlim(0, max(1, 1.03 * panel.dataLim.x1))
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(alpha=0.3)
