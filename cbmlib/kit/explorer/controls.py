"""The controls of `explore_masks.ipynb`. Every change goes through `_act`, which then redraws."""

import base64
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import torch
from torch import Tensor

from cbmlib.kit.explorer.masks import (
    MASKINGS,
    Choices,
    Scene,
    compare_command,
    make_scene,
    python_lines,
    settings_text,
)
from cbmlib.kit.explorer.picker import ALL_CLASSES, Picker
from cbmlib.kit.explorer.view import View, code_html
from cbmlib.kit.explorer.widgets import Entry, Player, Upload
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.project import project_folder
from cbmlib.kit.support.settings import Recipe
from cbmlib.schedules import SCHEDULES

_LISTED_SAMPLES = 100  # at a time
_LISTED_CLASSES = 2000  # "Go to" reaches the others
_CBM_SETTINGS = ("grid", "schedule_name", "max_ratio", "period")
_NO_KERNEL = "These controls have lost their kernel. For new ones, choose Run > Run All Cells."
_BLANK = (
    "This sample is one flat colour, in training too. Transparent parts are read as white, so a white "
    "drawing on them vanishes: save it on a dark ground."
)


class MaskExplorer:
    """Show `widget`, or the explorer itself. `data` is the folder that holds the known data sets."""

    def __init__(self, epochs: int = 40, data: str | Path | None = None) -> None:
        self.epochs = Recipe.parse({"epochs": epochs}).epochs
        folder = project_folder() / Path(data or "data").expanduser()
        if data and not folder.is_dir():
            raise UserError(f"data: there is no folder {folder}; name the one that holds the data sets")
        self._picker = Picker(folder)
        self._scene: Scene | None = None  # None while the chosen sample cannot be shown
        self._refusal = ""  # of the last try to choose a sample
        self._busy = False
        self._make_sample_controls()
        self._make_mask_controls()
        self._lay_out()
        self._act()

    @property
    def images(self) -> Tensor:
        """The sample on show, as the masker gets it: a normalised batch of one."""
        return self._picker.sample().images

    @property
    def python(self) -> str:
        return python_lines(self._scene or make_scene(self._picker.sample(), self._choices()))

    @property
    def settings(self) -> str:
        """The SET that trains with the present controls."""
        return settings_text(self._picker.sample(), self._choices())

    def open(self, place: str | Path) -> None:
        """Browse a folder, an image, a scan, a CSV or .npz file, or a data set known by name."""
        self._act(partial(self._picker.open, place))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The live controls; and for a reader with no kernel, the masked image."""
        return dict(self.widget._repr_mimebundle_(**options)) | self._still()

    def _still(self) -> dict[str, str]:
        if self._scene is None:
            return {}
        return {"text/plain": self._scene.summary, "image/png": base64.b64encode(self.picture.value).decode()}

    def _make_sample_controls(self) -> None:
        picker = self._picker
        self.source = self._dropdown("Data", picker.choose_album)
        self.class_name = self._dropdown("Class", picker.choose_class)
        self.sample = self._dropdown("Sample", picker.choose_position)
        self.size = self._dropdown("Size", picker.choose_size)
        self.size.tooltip = "The size at which the model sees it"
        self.previous = self._button("chevron-left", "Previous sample", partial(picker.step, -1))
        self.next = self._button("chevron-right", "Next sample", partial(picker.step, 1))
        self.random = self._button("random", "Random sample", picker.step_at_random)
        self.go_to = Entry(
            "Go to", "a position or name ⏎", lambda text: self._act(partial(picker.go_to, text))
        )
        self.place = Entry("Open", "a folder or file ⏎", self.open)
        self.upload = Upload(
            take=lambda name, content: self._act(partial(picker.add_photograph, name, content)),
            refuse=self._refuse,
        )

    def _dropdown(self, description: str, choose: Callable[[Any], None]) -> Any:
        dropdown = widgets.Dropdown(description=description)
        dropdown.observe(lambda change: self._act(partial(choose, change["new"])), "value")
        return dropdown

    def _button(self, icon: str, tooltip: str, move: Callable[[], None]) -> Any:
        button = widgets.Button(icon=icon, tooltip=tooltip)
        button.on_click(lambda _: self._act(move))
        return button

    def _make_mask_controls(self) -> None:
        maskings = [(masking.choice, name) for name, masking in MASKINGS.items()]
        self.controls = {
            "masking": widgets.Dropdown(options=maskings, description="Masking"),
            "grid": widgets.IntSlider(4, min=2, max=16, description="Grid", tooltip="Patches along a side"),
            "schedule_name": widgets.Dropdown(
                options=SCHEDULES, value="linear_repeat", description="Schedule"
            ),
            "max_ratio": widgets.FloatSlider(0.4, min=0, max=1, step=0.05, description="Max ratio"),
            "period": widgets.IntSlider(5, min=1, max=20, description="Period", tooltip="Of linear_repeat"),
            "epoch": widgets.IntSlider(min(5, self.epochs), min=1, max=self.epochs, description="Epoch"),
            "seed": widgets.IntSlider(0, min=0, max=99, description="Seed"),
        }
        self.play = Player(self.controls["epoch"])
        self.slice = widgets.IntSlider(1, min=1, description="Slice")
        self.axis = widgets.Dropdown(
            options={"axial (axis 3)": 2, "coronal (axis 2)": 1, "sagittal (axis 1)": 0}, description="Plane"
        )
        for control in (*self.controls.values(), self.slice, self.axis):
            control.observe(lambda _: self._act(), "value")

    def _lay_out(self) -> None:
        self.message = widgets.Label().add_class("cbm-message")
        self.picture = widgets.Image()
        html = {
            name: widgets.HTML().add_class(f"cbm-{name}-part")
            for name in ("summary", "steps", "caption", "schedule", "maskers", "code")
        }
        self._html = html
        controls = _box(
            "controls",
            self.source,
            _box("group", self.place, self.upload),
            self.size,
            self.class_name,
            _box("group", self.sample, self.previous, self.next, self.random),
            self.go_to,
            self.controls["masking"],
            _box("group", self.controls["epoch"], self.play),
            self.controls["seed"],
        )
        self._cbm_settings = _box("controls", *(self.controls[name] for name in _CBM_SETTINGS))
        self._cbm_settings.add_class("cbm-four")
        self._cbm_note = widgets.HTML(
            "<small>These four set only CBM and its variants, in the rows below.</small>"
        )
        self._slicing = _box("controls", self.axis, self.slice)
        stage = _box("stage", html["steps"], _box("masked", html["caption"], self.picture), html["schedule"])
        self._drawing = _box("drawing", stage, html["maskers"], html["code"])
        style = Path(__file__).with_name("explorer.css").read_text("utf-8")
        self.widget = widgets.VBox(
            [
                widgets.HTML(f"<style>{style}</style>", layout={"display": "none"}),
                widgets.HTML(_NO_KERNEL).add_class("cbm-message").add_class("cbm-no-kernel"),
                controls,
                self._cbm_settings,
                self._cbm_note,
                self._slicing,
                self.message,
                html["summary"],
                self._drawing,
            ]
        ).add_class("cbm-explorer")

    def _act(self, move: Callable[[], None] | None = None) -> None:
        """Make a move to another sample, if one is given, and redraw.

        A move's refusal stays on show until the next move.
        """
        if self._busy:  # Redrawing sets controls too.
            return
        with self._working():
            if move is not None:
                self.widget.add_class("cbm-stale")
                try:
                    move()
                    self._refusal = ""
                except (ValueError, OSError) as error:
                    self._refusal = str(error)
            self._show_place()
            self._draw()

    def _refuse(self, reason: str) -> None:
        self._refusal = reason
        self._act()

    @contextmanager
    def _working(self) -> Iterator[None]:
        # On a busy machine, torch's threads spend seconds waiting for each other.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        self._busy = True
        try:
            yield
        finally:
            self._busy = False
            torch.set_num_threads(threads)
            self.widget.remove_class("cbm-stale")

    def _show_place(self) -> None:
        picker = self._picker
        first = picker.position // _LISTED_SAMPLES * _LISTED_SAMPLES
        listed = enumerate(picker.pages[first : first + _LISTED_SAMPLES], first)
        _offer(self.source, tuple(picker.albums), picker.label)
        _offer(self.size, tuple(picker.album.sizes), picker.size)
        _offer(self.class_name, (ALL_CLASSES, *picker.classes[:_LISTED_CLASSES]), picker.class_name)
        _offer(self.sample, tuple((page.name, position) for position, page in listed), picker.position)
        self.class_name.disabled = not picker.classes

    def _choices(self) -> Choices:
        return Choices(epochs=self.epochs, **{name: control.value for name, control in self.controls.items()})

    def _draw(self) -> None:
        choices = self._choices()
        _display(self._cbm_note, choices.cbm_options is None)
        self.controls["period"].disabled = choices.schedule_name != "linear_repeat"
        fault = ""
        try:
            sample = self._picker.sample()
            if self._scene is None or self._scene.sample is not sample or self._scene.choices != choices:
                self._scene = make_scene(sample, choices)
        except ValueError as error:
            self._scene = None
            fault = str(error)
        if self._scene is not None and not self._scene.magnitude.any():
            fault = _BLANK

        self.message.value = "\n".join(text for text in (self._refusal, fault) if text)
        _display(self.message, bool(self.message.value))
        _display(self._drawing, self._scene is not None)
        _display(self._slicing, self._scene is not None and self._scene.is_volume)
        picker = self._picker
        heading = self._scene.summary if self._scene else "This sample cannot be shown"
        place = f"{escape(picker.page.name)}, {picker.position + 1:,} of {len(picker.pages):,}"
        meaning = MASKINGS[choices.masking].meaning
        self._html["summary"].value = f"<b>{heading}</b> <small>{place}</small><p>{meaning}</p>"
        if self._scene is not None:
            self._paint(self._scene)

    def _paint(self, scene: Scene) -> None:
        if scene.is_volume:
            slices = scene.magnitude.shape[self.axis.value]
            if self.slice.max != slices:
                self.slice.max = slices
                self.slice.value = slices // 2 + 1
        view = View(scene, self.axis.value, self.slice.value - 1)
        # From scratch, because the size and the epochs on show are not those of a pretrained model.
        command = compare_command(self._picker.album.options | {"models": "resnet18", "set": self.settings})
        self.picture.value = view.masked_png()
        self._html["steps"].value = view.steps()
        self._html["caption"].value = view.masked_caption()
        self._html["schedule"].value = view.schedule()
        self._html["maskers"].value = view.maskers()
        self._html["code"].value = code_html(self.python, command)
        if view.blocky:
            self.widget.add_class("cbm-blocky")
        else:
            self.widget.remove_class("cbm-blocky")
        if folder := os.environ.get("CBM_STILLS"):  # `cbm lab` saves this in the place of the live controls.
            with suppress(OSError):
                Path(folder, self.widget.model_id).write_text(json.dumps(self._still()))


def _box(name: str, *children: Any) -> Any:
    return widgets.Box(children).add_class(f"cbm-{name}")


def _display(widget: Any, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


def _offer(dropdown: Any, options: tuple[Any, ...], value: Any) -> None:
    if dropdown.options != options:
        dropdown.options = options
    dropdown.value = value
