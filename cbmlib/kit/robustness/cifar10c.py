"""CIFAR-10-C (Hendrycks and Dietterich, 2019), where the user has it. The kit never downloads it."""

from pathlib import Path

import numpy as np

from cbmlib.kit.support.errors import UserError

NAME = "CIFAR-10-C"
SEVERITIES = range(1, 6)
# Published means are over these. The archive's other four corruptions are for validation.
BENCHMARK = (
    *(
        "gaussian_noise",
        "shot_noise",
        "impulse_noise",
        "defocus_blur",
        "glass_blur",
        "motion_blur",
        "zoom_blur",
    ),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
_LABELS = "labels.npy"
_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def corruption_files(data_folder: Path) -> list[Path]:
    """Return the checked file of each corruption under `data_folder`/CIFAR-10-C; none without that folder."""
    files = sorted(path for path in (data_folder / NAME).glob("*.npy") if path.name != _LABELS)
    for path in files:
        read_severity(path, 1)
    return files


def check_classes(classes: list[str]) -> None:
    """Its labels are numbers, and folders such as plane/ and car/ would number the classes otherwise."""
    if [name.lower() for name in classes] not in (_CLASSES, list("0123456789")):
        raise UserError(
            f"{NAME} does not fit your CIFAR-10, whose classes are {', '.join(classes)}; "
            f"name the class folders {', '.join(_CLASSES)}"
        )


def shift_name(corruption: str, severity: int) -> str:
    return f"{NAME} {corruption}, severity {severity}"


def read_severity(path: Path, severity: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the images, (N, 32, 32, 3), and their labels. A file holds the test set once a severity."""
    images, labels = _read(path), _read(path.with_name(_LABELS))
    count, rest = divmod(len(labels), len(SEVERITIES))
    if rest or images.dtype != np.uint8 or images.shape != (len(labels), 32, 32, 3):
        raise UserError(f"{path} is not one 32 px colour image for each of {_LABELS}; unpack {NAME} again")
    rows = slice((severity - 1) * count, severity * count)
    return images[rows], labels[rows]


def _read(path: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{path} cannot be read ({error}); unpack {NAME} again") from None
