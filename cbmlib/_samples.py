"""Finding the images in a sample or a batch, and making a copy of it in which they are changed."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

IMAGE_KEYS = ("pixel_values", "image", "images", "img")
_SAMPLE_REMEDY = f"wrap the image in tv_tensors.Image, or in a dict name it {' or '.join(IMAGE_KEYS)}"

Path = tuple[Any, ...]  # The keys, field names and positions that lead to a part.


def change_images(value: Any, change: Callable[[Any], Any], dimensions: tuple[int, ...], remedy: str) -> Any:
    """Return a copy of `value` in which `change` has replaced its images.

    The images are what has a name of `IMAGE_KEYS`; or else torchvision's first `Image` or `Video`; or else
    the first tensor that has one of these numbers of `dimensions` and does not hold labels.
    """
    if isinstance(value, Tensor) or not parts_of(value):
        return change(value)
    leaves = dict(_leaves(value, ()))
    for path in _named(leaves) or _typed(leaves) or _by_layout(value, leaves, dimensions, remedy):
        value = _changed_at(value, path, change)
    return value


def change_sample(sample: Any, change: Callable[[Tensor], Tensor], dimensions: tuple[int, ...]) -> Any:
    """`change_images` for a transform. `change` gets plain tensors, and a clip as one image."""

    def change_one(image: Any) -> Any:
        if is_image_list(image):
            return type(image)(change_one(view) for view in image)
        if not isinstance(image, Tensor):
            found = type(image).__name__
            raise TypeError(f"image must be a torch.Tensor, got {found}: put the masker after ToTensor")
        if type(image) is Tensor:
            return like(image, change(image))
        if is_torchvision(image, "Mask"):
            raise ValueError("this sample is a torchvision Mask, and holds no image")
        pixels = plain(image)
        if is_torchvision(image, "Video"):
            pixels = pixels.flatten(-4, -3)  # Frames and colours as channels: all lose the same pixels.
        return like(image, change(pixels).reshape(image.shape))

    return change_images(sample, change_one, dimensions, _SAMPLE_REMEDY)


def plain(image: Tensor) -> Tensor:
    """Return the pixels alone, as a tensor of no subclass."""
    return image if type(image) is Tensor or torch.compiler.is_compiling() else image.as_subclass(Tensor)


def like(image: Tensor, pixels: Tensor) -> Tensor:
    """Give `pixels` the type of `image` and what it carries, such as the spacing of a MONAI scan."""
    if torch.compiler.is_compiling() or isinstance(image, nn.Parameter):
        return pixels
    if type(image) is not Tensor:
        pixels = pixels.as_subclass(type(image))
    for name, value in vars(image).items():
        vars(pixels)[name] = copy(value)  # A later transform may add to a list of them.
    return pixels


def change_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """Return a copy of `value` in which `change` has replaced every tensor."""
    if isinstance(value, Tensor):
        return change(value)
    return with_parts(value, {key: change_tensors(part, change) for key, part in parts_of(value).items()})


def parts_of(value: Any) -> dict[Any, Any]:
    """Return what a container holds, by key, field name or position. Anything else holds nothing."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "_fields"):  # A named tuple.
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, (tuple, list)):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def with_parts(value: Any, changes: dict[Any, Any]) -> Any:
    """Return a copy of a container, or of any object, with some of its parts replaced."""
    if not changes:
        return value
    if isinstance(value, Mapping):
        changed = copy(value) if isinstance(value, MutableMapping) else dict(value)
        changed.update(changes)
        return changed
    if hasattr(value, "_fields"):
        return value._replace(**changes)
    if isinstance(value, (tuple, list)):
        return type(value)(changes.get(position, part) for position, part in enumerate(value))
    changed = copy(value)
    for name, part in changes.items():
        object.__setattr__(changed, name, part)  # Also if it is frozen.
    return changed


def is_torchvision(value: Any, *kinds: str) -> bool:
    """Whether `value` is one of these classes of `torchvision.tv_tensors`, which need not be installed."""
    module = sys.modules.get("torchvision.tv_tensors")
    return module is not None and isinstance(value, tuple(getattr(module, kind, ()) for kind in kinds))


def is_image_list(value: Any) -> bool:
    """Whether `value` lists like images: of several sizes, as detectors take them, or several views."""
    if type(value) not in (tuple, list) or not value:
        return False
    if not all(isinstance(part, Tensor) and part.ndim >= 3 for part in value):
        return False
    return len({(type(part), part.dtype, part.shape[:-2]) for part in value}) == 1


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield each tensor, array, picture and list of images with its path."""
    is_inner_list = len(path) > 0 and is_image_list(value)  # The outermost list is (input, target).
    if is_inner_list or isinstance(value, Tensor) or hasattr(type(value), "__array_interface__"):
        yield path, value
    else:
        for key, part in parts_of(value).items():
            yield from _leaves(part, (*path, key))


def _named(leaves: dict[Path, Any]) -> list[Path]:
    for name in IMAGE_KEYS:
        if (name,) in leaves:
            return [(name,)]
    for name in IMAGE_KEYS:
        if nested := [path for path in leaves if path[-1] == name]:
            return nested
    return []


def _typed(leaves: dict[Path, Any]) -> list[Path]:
    paths = [path for path, leaf in leaves.items() if is_torchvision(_example(leaf), "Image", "Video")]
    return paths[:1]


def _by_layout(value: Any, leaves: dict[Path, Any], dimensions: tuple[int, ...], remedy: str) -> list[Path]:
    fitting = {path: _example(leaf) for path, leaf in leaves.items() if _may_be_images(leaf, dimensions)}
    candidates = {path: leaf for path, leaf in fitting.items() if not _holds_labels(leaf)} or fitting
    if not candidates:
        raise ValueError(f"found no tensor of {dimensions[0]} or {dimensions[1]} dimensions: {remedy}")
    (path, first), *others = candidates.items()
    for other_path, other in others:
        # A dict's order means nothing, and a first tensor of bytes may be the mask of the second.
        if isinstance(value, Mapping) or _may_be_mask_of(first, other):
            places = f"{list(path)} or {list(other_path)}"
            raise ValueError(f"cannot tell whether the images are at {places}: {remedy}")
    return [path]


def _example(leaf: Any) -> Any:
    return leaf[0] if isinstance(leaf, (tuple, list)) else leaf


def _may_be_images(leaf: Any, dimensions: tuple[int, ...]) -> bool:
    if is_torchvision(_example(leaf), "Mask", "BoundingBoxes", "KeyPoints"):
        return False
    if isinstance(leaf, Tensor):
        return leaf.ndim in dimensions
    # An array or a picture counts, so that it is refused and the tensor beside it is not taken for it.
    return getattr(leaf, "ndim", 2) >= 2


def _holds_labels(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.dtype in (torch.bool, torch.int32, torch.int64)


def _may_be_mask_of(first: Any, other: Any) -> bool:
    if not isinstance(first, Tensor) or not isinstance(other, Tensor):
        return False
    has_colours = first.shape[-3] == 3
    return first.dtype == torch.uint8 and not has_colours and other.is_floating_point()


def _changed_at(value: Any, path: Path, change: Callable[[Any], Any]) -> Any:
    if not path:
        return change(value)
    key = path[0]
    return with_parts(value, {key: _changed_at(parts_of(value)[key], path[1:], change)})
