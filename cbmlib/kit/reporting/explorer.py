"""The controls of `explore_masks.ipynb`."""

import io
from pathlib import Path
from typing import BinaryIO

import ipywidgets as widgets

from cbmlib.kit.data.images import open_image
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.reporting.method_plots import as_batch, mask_view
from cbmlib.schedules import SCHEDULES


class MaskExplorer:
    def __init__(self, epochs: int = 40) -> None:
        self.epochs = epochs
        self.photographs = {name: as_batch(open_image(path)) for name, path in sample_photographs().items()}
        self.photograph = widgets.Dropdown(options=list(self.photographs), description="Photograph")
        self.upload = widgets.FileUpload(accept="image/*", description="Your own")
        on_release = {"continuous_update": False}
        self.controls = {
            "grid": widgets.IntSlider(4, min=2, max=16, description="Grid", **on_release),
            "schedule_name": widgets.Dropdown(
                options=SCHEDULES, value="linear_repeat", description="Schedule"
            ),
            "max_ratio": widgets.FloatSlider(
                0.4, min=0, max=1, step=0.05, description="Max ratio", **on_release
            ),
            "epoch": widgets.IntSlider(min(5, epochs), min=1, max=epochs, description="Epoch", **on_release),
            "seed": widgets.IntSlider(0, min=0, max=99, description="Seed", **on_release),
            "masking": widgets.Dropdown(options=["gradient", "uniform"], description="Masking"),
        }
        self.message, self.picture = widgets.Label(), widgets.Image(layout={"max_width": "100%"})
        for control in (self.photograph, *self.controls.values()):
            control.observe(lambda change: self.draw(), "value")
        self.upload.observe(lambda change: self._take_upload(), "value")
        row = widgets.HBox(
            [self.photograph, *self.controls.values(), self.upload], layout={"flex_flow": "row wrap"}
        )
        self.widget = widgets.VBox([row, self.message, self.picture])
        self.draw()

    def add_photograph(self, name: str, file: Path | BinaryIO) -> None:
        try:
            self.photographs[name] = as_batch(open_image(file))
        except (ValueError, OSError) as error:
            self.message.value = f"{name}: {error}; choose a JPEG, PNG, WebP, BMP or TIFF file"
            return
        self.photograph.options = list(self.photographs)
        self.photograph.value = name
        self.draw()

    def draw(self) -> None:
        values = {name: control.value for name, control in self.controls.items()}
        self.message.value = ""
        self.picture.value = mask_view(
            self.photographs[self.photograph.value], epochs=self.epochs, **values
        ).png(100)

    def _take_upload(self) -> None:
        for file in self.upload.value:
            self.add_photograph(file["name"], io.BytesIO(file["content"]))
