"""What the committed runs show, for a visitor who runs nothing.

It is read from a summary of its own, since a user's runs rewrite the tables, and a wheel has no records.
"""

import json
from dataclasses import dataclass

from cbmlib.kit.support.errors import unknown
from cbmlib.kit.support.project import SHIPPED

SUMMARY = SHIPPED / "results" / "summary.json"
Output = dict[str, str]  # one thing that a notebook's cell shows, by MIME type


@dataclass(frozen=True, repr=False)
class Committed:
    outputs: list[Output]

    def __repr__(self) -> str:
        return "\n".join(output["text/plain"] for output in self.outputs if "image/png" not in output)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        for output in self.outputs:
            display(output, raw=True)


def committed(name: str) -> Committed:
    """Return the verdicts, picture and table of an experiment, or of "claims", for a cell to show."""
    summary = json.loads(SUMMARY.read_bytes())
    if name not in summary:
        raise unknown("committed experiment", name, summary)
    return Committed(summary[name])
