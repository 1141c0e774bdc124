"""An upload button that sends a file in pieces.

Jupyter closes its websocket on a message above 10 MiB, and ipywidgets' button sends a file whole.
"""

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

MAX_UPLOAD_MB = 50

_BUTTON = """
const PIECE = 2 ** 20;
export default {
  render({ model, el }) {
    const input = Object.assign(document.createElement("input"), { type: "file", accept: "image/*" });
    const button = document.createElement("button");
    button.className = "jupyter-button widget-button widget-upload";
    button.textContent = "Upload";
    button.onclick = () => input.click();
    input.hidden = true;
    input.onchange = async () => {
      const [file] = input.files;
      if (!file) return;
      const about = { name: file.name, size: file.size };
      try {
        const content = file.size > model.get("limit") ? new ArrayBuffer(0) : await file.arrayBuffer();
        let start = 0;
        do {
          model.send({ ...about, start }, undefined, [content.slice(start, start + PIECE)]);
        } while ((start += PIECE) < content.byteLength);
      } catch {
        model.send({ ...about, unreadable: true });
      }
      input.value = "";  // so that the same file can be chosen again
    };
    el.append(button, input);
  },
};
"""


class Upload(anywidget.AnyWidget):
    """`value` is that of ipywidgets' FileUpload: the last file, with its name and content."""

    _esm = _BUTTON
    limit = traitlets.Int(MAX_UPLOAD_MB * 10**6).tag(sync=True)
    value = traitlets.Tuple()

    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__()
        self._refuse, self._content = refuse, bytearray()
        self.on_msg(self._receive)

    def _receive(self, _: object, piece: dict[str, Any], buffers: list[memoryview]) -> None:
        name, size = piece["name"], piece["size"]
        if piece.get("start") == 0:
            self._content = bytearray()
        if size > self.limit:
            self._refuse(
                f"{name}: {size / 10**6:.1f} MB is past the upload limit of {self.limit / 10**6:g} MB; "
                "save it smaller, or type its path under Open."
            )
        elif piece.get("start") != len(self._content):
            self._refuse(f"{name}: the file did not arrive whole; upload it again.")
        else:
            self._content += b"".join(buffers)
            if len(self._content) == size:
                self.value = ()  # The same file again is a change too.
                self.value = ({"name": name, "size": size, "content": bytes(self._content)},)
                self._content = bytearray()
