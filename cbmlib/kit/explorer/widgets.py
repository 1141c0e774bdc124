"""The controls that ipywidgets lacks. Their browser side is in widgets.js."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

MAX_UPLOAD_MB = 50

Request = dict[str, Any]


class _Control(anywidget.AnyWidget):
    """Sends one request at a time and waits for the answer, so a busy kernel never falls behind it."""

    _esm = Path(__file__).with_suffix(".js").read_text("utf-8")
    kind = traitlets.Unicode().tag(sync=True)  # the function in widgets.js that draws it

    def __init__(self, kind: str, **traits: Any) -> None:
        super().__init__(kind=kind, **traits)
        self.on_msg(self._reply)

    def _reply(self, _: object, request: Request, buffers: list[memoryview]) -> None:
        goes_on = False
        try:
            goes_on = self.answer(request, b"".join(buffers))
        finally:
            self.send({"goes_on": goes_on})

    def answer(self, request: Request, content: bytes) -> bool:
        """Act on a request, and say whether the browser should send its next one."""
        raise NotImplementedError


class Entry(_Control):
    """A text box that acts at every Enter. ipywidgets' own acts only when the text has changed."""

    label = traitlets.Unicode().tag(sync=True)
    placeholder = traitlets.Unicode().tag(sync=True)

    def __init__(self, label: str, placeholder: str, enter: Callable[[str], object]) -> None:
        super().__init__("entry", label=label, placeholder=placeholder)
        self.enter = enter

    def answer(self, request: Request, content: bytes) -> bool:
        self.enter(request["text"])
        return False


class Player(_Control):
    """Moves a slider to its end, one step after each drawing. ipywidgets' Play skips steps under load."""

    def __init__(self, slider: Any) -> None:
        super().__init__("player")
        self._slider = slider

    def answer(self, request: Request, content: bytes) -> bool:
        slider = self._slider
        slider.value = slider.min if slider.value == slider.max else slider.value + 1
        return bool(slider.value < slider.max)


class Upload(_Control):
    """Receives a file in pieces. ipywidgets' button sends it whole, and Jupyter drops a message of 10 MiB."""

    def __init__(self, take: Callable[[str, bytes], None], refuse: Callable[[str], None]) -> None:
        super().__init__("upload")
        self._take = take
        self._refuse = refuse
        self._content = bytearray()

    def answer(self, request: Request, content: bytes) -> bool:
        name, size = request["name"], request["size"]
        if request["start"] == 0:
            self._content.clear()
        if size > MAX_UPLOAD_MB * 10**6:
            self._refuse(
                f"{name}: {size / 10**6:.1f} MB is past the upload limit of {MAX_UPLOAD_MB} MB; "
                "save it smaller, or type its path under Open."
            )
            return False
        if request["start"] != len(self._content) or (size and not content):
            self._refuse(f"{name}: the file did not arrive whole; upload it again.")
            return False
        self._content += content
        if len(self._content) < size:
            return True
        self._take(name, bytes(self._content))
        self._content.clear()
        return False
