"""The harness around the library: all that a notebook or a regime file imports.

`__init__.pyi` lists the names. Each loads its module on first use, so a regime file does not wait for
pandas or matplotlib.
"""

from cbmlib.kit.support.extras import require_extra
from cbmlib.kit.support.project import earlier_notebook

_ONLY_IN_EARLIER_NOTEBOOKS = ("notebook_request", "bare", "line_style", "panels")

try:
    from lazy_loader import attach_stub
except ModuleNotFoundError:  # `cbm` starts with torch alone, to name the extra that it needs.

    def _load(name):
        require_extra("kit")

else:
    _load, __dir__, __all__ = attach_stub(__name__, __file__)


def __getattr__(name):
    if name in _ONLY_IN_EARLIER_NOTEBOOKS:
        raise earlier_notebook("this notebook")
    return _load(name)
