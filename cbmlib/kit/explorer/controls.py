"""The controls of `explore_masks.ipynb`."""

import base64
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from html import escape
from pathlib import Path
from typing import Any, BinaryIO

import ipywidgets as widgets
from torch import Tensor

from cbmlib.kit.explorer import samples
from cbmlib.kit.explorer.masks import MASKINGS, Choices, make_scene, python_lines, settings_text
from cbmlib.kit.explorer.samples import Album, Sample
from cbmlib.kit.explorer.upload import Upload
from cbmlib.kit.explorer.view import View, code_html
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.settings import Recipe
from cbmlib.schedules import SCHEDULES

_LISTED = 100  # names in the drop-down list at a time
_PLAY_MILLISECONDS = 600


class MaskExplorer:
    """Show `widget`, or the explorer itself. `data` is the folder that holds the known data sets."""

    def __init__(self, epochs: int = 40, data: str | Path | None = None) -> None:
        self.epochs = Recipe.parse({"epochs": epochs}).epochs
        self._data = project_folder() / Path(data or "data").expanduser()
        if data and not self._data.is_dir():
            raise UserError(f"data: there is no folder {self._data}; name the one that holds the data sets")
        self._own = self._album = samples.photographs()
        self._albums: dict[str, Callable[[], Album]] = {self._own.label: lambda: self._own}
        for entry in samples.known_sets(self._data):
            self._albums[entry.label] = cache(partial(samples.known_album, entry, self._data))
        self._busy, self._names = False, list(self._own.samples)
        self._make_controls()
        self._lay_out()
        self._connect()
        self._act(self._show, self._own, 0)

    @property
    def images(self) -> Tensor:
        """The sample on show, as the masker gets it: a normalised batch of one."""
        return self._sample.images

    @property
    def photographs(self) -> dict[str, Tensor]:
        return {name: read(None).images for name, read in self._own.samples.items()}

    @property
    def python(self) -> str:
        return python_lines(self._scene.choices)

    @property
    def settings(self) -> str:
        """The SET that trains with the present controls."""
        return settings_text(self._sample, self._scene.choices)

    def open(self, place: str | Path) -> None:
        """Browse a folder, an image, a scan, a CSV of scans, or a data set known by name."""
        self._act(self._open, place)

    def add_photograph(self, name: str, file: Path | BinaryIO) -> None:
        self._act(self._add, name, file)

    def draw(self) -> None:
        self._act(self._draw)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The live controls; and for a reader with no kernel, the masked image."""
        still = {
            "text/plain": self._scene.summary,
            "image/png": base64.b64encode(self.picture.value).decode(),
        }
        return dict(self.widget._repr_mimebundle_(**options)) | still

    def _make_controls(self) -> None:
        self.source = widgets.Dropdown(options=list(self._albums), description="Data")
        self.photograph = widgets.Dropdown(description="Sample")
        self.size = widgets.Dropdown(description="Size", tooltip="The size at which the model sees it")
        self.place = widgets.Text(
            description="Open", placeholder="a folder or file ⏎", continuous_update=False
        )
        self.upload = Upload(self._say)
        self.controls = {
            "grid": widgets.IntSlider(4, min=2, max=16, description="Grid", tooltip="Patches along a side"),
            "schedule_name": widgets.Dropdown(
                options=SCHEDULES, value="linear_repeat", description="Schedule"
            ),
            "max_ratio": widgets.FloatSlider(0.4, min=0, max=1, step=0.05, description="Max ratio"),
            "epoch": widgets.IntSlider(min(5, self.epochs), min=1, max=self.epochs, description="Epoch"),
            "seed": widgets.IntSlider(0, min=0, max=99, description="Seed"),
            "masking": widgets.Dropdown(options=list(MASKINGS), description="Masking"),
            "period": widgets.IntSlider(5, min=1, max=20, description="Period", tooltip="Of linear_repeat"),
        }
        self.play = widgets.Play(
            self.controls["epoch"].value, min=1, max=self.epochs, interval=_PLAY_MILLISECONDS
        )
        self.slice = widgets.IntSlider(1, min=1, description="Slice")
        self.axis = widgets.Dropdown(
            options={"axial (axis 3)": 2, "coronal (axis 2)": 1, "sagittal (axis 1)": 0}, description="Plane"
        )
        self._steppers = [
            widgets.Button(icon=icon, tooltip=f"{which} sample")
            for icon, which in (("chevron-left", "Previous"), ("chevron-right", "Next"), ("random", "Random"))
        ]

    def _lay_out(self) -> None:
        def box(name: str, *children: Any) -> Any:
            return widgets.Box(children).add_class(f"cbm-{name}")

        self.message, self.picture = widgets.Label().add_class("cbm-message"), widgets.Image()
        self._html = {
            name: widgets.HTML().add_class(f"cbm-{name}-part")
            for name in ("summary", "steps", "caption", "schedule", "maskers", "code")
        }
        html, controls = self._html, self.controls
        self._slicing = box("controls", self.axis, self.slice)
        self._stage = box(
            "stage", html["steps"], box("masked", html["caption"], self.picture), html["schedule"]
        )
        style = Path(__file__).with_suffix(".css").read_text("utf-8")
        self.widget = widgets.VBox(
            [
                widgets.HTML(f"<style>{style}</style>", layout={"display": "none"}),
                box(
                    "controls",
                    self.source,
                    box("group", self.photograph, *self._steppers),
                    self.size,
                    box("group", self.place, self.upload),
                    *(controls[name] for name in ("grid", "masking", "schedule_name", "max_ratio", "period")),
                    box("group", controls["epoch"], self.play).add_class("cbm-wide"),
                    controls["seed"],
                ),
                self._slicing,
                self.message,
                html["summary"],
                self._stage,
                html["maskers"],
                html["code"],
            ]
        ).add_class("cbm-explorer")

    def _connect(self) -> None:
        def on(control: Any, action: Callable[[], None]) -> None:
            control.observe(lambda change: self._act(action), "value")

        for control in self.controls.values():
            on(control, self._draw)
        for control in (self.photograph, self.size):
            on(control, self._load)
        on(self.slice, self._paint)
        on(self.axis, self._paint)
        on(self.source, lambda: self._show(self._albums[self.source.value](), 0))
        on(self.place, self._open_typed)
        on(self.upload, self._take_upload)
        for button, step in zip(self._steppers, (-1, 1, None), strict=True):
            button.on_click(lambda button, step=step: self._act(self._step, step))
        widgets.jslink((self.play, "value"), (self.controls["epoch"], "value"))

    def _act(self, action: Callable[..., None], *arguments: Any) -> None:
        """Do one thing for the user. The controls that it moves on the way trigger nothing."""
        if self._busy:
            return
        self._busy = True
        try:
            action(*arguments)
            self._say("")
        except (ValueError, OSError) as error:
            self._say(str(error))
        finally:
            self.source.value, self._busy = self._album.label, False

    def _say(self, text: str) -> None:
        self.message.value, self.message.layout.display = text, None if text else "none"

    def _open_typed(self) -> None:
        if self.place.value.strip():
            self._open(self.place.value)
            self.place.value = ""

    def _open(self, place: str | Path) -> None:
        album = samples.open_album(place, self._data)
        if album.label == self._own.label:
            album.label += " (own)"
        self._albums[album.label] = lambda: album
        self.source.options = list(self._albums)
        self._show(album, 0)

    def _take_upload(self) -> None:
        for file in self.upload.value:
            self._add(file["name"], bytes(file["content"]))

    def _add(self, name: str, file: Path | BinaryIO | bytes) -> None:
        with _naming(name, "choose a JPEG, PNG, WebP, BMP or TIFF file"):
            if not isinstance(file, (str, Path, bytes)):
                file.seek(0)
                file = file.read()
            read = cache(partial(samples.read_image, file))
            read(None)
        self._own.samples[name] = read
        self._show(self._own, list(self._own.samples).index(name))

    def _step(self, step: int | None) -> None:
        count = len(self._names)
        step = step or random.Random().randint(1, max(1, count - 1))
        self._show(self._album, (self._names.index(self.photograph.value) + step) % count)

    def _show(self, album: Album, position: int) -> None:
        if album is not self._album or not self.size.options:
            self.size.options = list(album.sizes)
            self.size.index = 0
        self._album, self._names = album, list(album.samples)
        first = position // _LISTED * _LISTED
        self.photograph.options = self._names[first : first + _LISTED]
        self.photograph.value = self._names[position]
        self._load()

    def _load(self) -> None:
        name, self._sample_is_current = self.photograph.value, False
        self.widget.add_class("cbm-stale")
        with _naming(name, "step to another sample"):
            self._sample: Sample = self._album.samples[name](self._album.sizes[self.size.value])
        self._sample_is_current = True
        self._draw()

    def _draw(self) -> None:
        if not self._sample_is_current:
            self._load()
            return
        values = {name: control.value for name, control in self.controls.items()}
        self.controls["period"].disabled = values["schedule_name"] != "linear_repeat"
        self._scene = make_scene(self._sample, Choices(epochs=self.epochs, **values))
        self._paint()

    def _paint(self) -> None:
        scene = self._scene
        shape = scene.magnitude.shape
        self._slicing.layout.display = None if len(shape) == 3 else "none"
        if len(shape) == 3 and self.slice.max != (slices := shape[self.axis.value]):
            self.slice.max, self.slice.value = slices, slices // 2 + 1
        view = View(scene, self.axis.value, self.slice.value - 1)
        name = self.photograph.value
        position = f"{escape(name)}, {self._names.index(name) + 1:,} of {len(self._names):,}"
        parts = {
            "summary": f"<b>{scene.summary}</b> <small>{position}</small>",
            "steps": view.steps(),
            "caption": view.masked_caption(),
            "schedule": view.schedule(),
            "maskers": view.maskers(),
            "code": code_html(self.python, f'make compare {self._album.variables} SET="{self.settings}"'),
        }
        self.picture.value = view.masked_png()
        for part, html in parts.items():
            self._html[part].value = html
        (self.widget.add_class if view.blocky else self.widget.remove_class)("cbm-blocky")
        self.widget.remove_class("cbm-stale")


@contextmanager
def _naming(name: str, remedy: str) -> Iterator[None]:
    """Name the file in a reader's error, and add `remedy` unless the error has its own."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise UserError(f"{name}: {error}{'' if '; ' in str(error) else f'; {remedy}'}") from None
