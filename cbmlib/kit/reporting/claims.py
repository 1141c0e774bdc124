"""MOVING: these are in `analysis.claims` and `reporting.verdicts`."""

from cbmlib.kit.analysis.claims import NOT_THE_PAPERS, judge
from cbmlib.kit.reporting.verdicts import claims_table, conclusion

__all__ = ["NOT_THE_PAPERS", "claims_table", "conclusion", "judge"]
