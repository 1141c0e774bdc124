"""The harness around the library: all that a notebook or a regime file imports.

`__init__.pyi` lists the names. Each loads its module on first use, so a regime file does not wait for
pandas or matplotlib.
"""

from cbmlib.kit.support.extras import require_extra

try:
    from lazy_loader import attach_stub
except ModuleNotFoundError:  # `cbm` starts with torch alone, to name the extra that it needs.

    def __getattr__(name):
        require_extra("kit")

else:
    __getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
