"""What each column of a comparison's tables means."""

from __future__ import annotations

from typing import Sequence

from isaac_maskppo.reports.tables import Table

TERMS = {
    "variant": "is a group of runs that differ only in their seed.",
    "runs": "is how many it has. The interval of several is over runs, unless they tie; that of one is over episodes.",
    "success (%)": "is the share of held-out episodes that succeeded.",
    "score": "is the mean total reward of a held-out episode.",
    "minus": "is the variant whose result is subtracted: a positive difference favours the first column's.",
    "paired by episode": "speaks of these very agents, on the same episodes.",
    "paired by seed": "speaks of training them again. It needs the same two or more seeds in both.",
    "map": "is what was audited: the agent's policy mask, or Grad-CAM if it has none.",
    "pointing": "is the share of frames in which the map's peak is on the target, or one cell from it.",
    "first frame": "is pointing in an episode's first frame. That is the fair test, since an agent centres its target.",
    "first frame, strict": "is the same with the peak on the target itself.",
    "mass on target": "is the share of the map that lies on the target.",
    "sparseness": "is 0 for a flat map, and near 1 for one with a single bright cell.",
    "top fifth removed": "is the mean score, or the share of successes, with the map's brightest fifth painted over.",
    "random fifth removed": "is the same with a fifth chosen at random. A true map's own fifth should cost more.",
    "run": "is one trained agent.",
    "seed": "is the one that it was trained with.",
    "steps": "is how many environment steps it was trained for.",
    "trained as": "is its learner, with up to two settings that set it apart. Numbered ones differ in others too.",
}


def with_terms(tables: Sequence[Table]) -> list[Table]:
    """Each column is defined under the first table that has it."""
    undefined = dict(TERMS)
    return [
        table._replace(terms={column: undefined.pop(column) for column in table.rows[0] if column in undefined})
        for table in tables
    ]
