"""MOVING: this is in `reporting.plots`."""

from cbmlib.kit.reporting.plots import differences_plot

__all__ = ["differences_plot"]
