"""Normalisation and augmentation by batch. The random numbers are drawn by the caller."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cbmlib.kit.training import randaugment

RANDOM_NUMBERS = {"none": 0, "crop_flip": 3, "randaugment": 3 + randaugment.RANDOM_NUMBERS, "rigid": 6}
MAX_DEGREES, MAX_SHIFT_VOXELS, SHIFT_AT_SIDE = 10, 5, 96


def normalise(pixels: Tensor, side: int) -> Tensor:
    """Scale uint8 images to [-1, 1] at `side`. Volumes are stored ready."""
    if pixels.dtype != torch.uint8:
        return pixels
    images = pixels.float() / 127.5 - 1
    return images if images.shape[-1] == side else F.interpolate(images, (side, side), mode="bilinear")


def augment(kind: str, images: Tensor, noise: Tensor) -> Tensor:
    if kind == "none":
        return images
    if kind == "randaugment":
        return randaugment.randaugment(crop_and_flip(images, noise[:, :3]), noise[:, 3:])
    if kind == "crop_flip":
        return crop_and_flip(images, noise)
    return rotate_and_shift(images, noise)


def crop_and_flip(images: Tensor, noise: Tensor) -> Tensor:
    """Pad with black by an eighth of the side (4 of 32), crop at random, and mirror half."""
    side = images.shape[-1]
    margin = side // 8
    padded = F.pad(images, [margin] * 4, value=-1.0).movedim(1, -1)
    offsets = (noise[:, :2] * (2 * margin + 1)).long()
    steps = torch.arange(side, device=images.device)
    rows = offsets[:, :1] + steps
    columns = offsets[:, 1:] + torch.where(noise[:, 2:] < 0.5, steps.flip(0), steps)
    which = torch.arange(len(images), device=images.device)[:, None, None]
    return padded[which, rows[:, :, None], columns[:, None, :]].movedim(-1, 1)


def rotate_and_shift(volumes: Tensor, noise: Tensor) -> Tensor:
    """Rotate up to 10° about each axis and shift up to 5 voxels (less below a side of 96)."""
    signed = 2 * noise - 1
    angles = signed[:, :3] * math.radians(MAX_DEGREES)
    sides = volumes.shape[2:]
    shifts = signed[:, 3:] * MAX_SHIFT_VOXELS * min(1, min(sides) / SHIFT_AT_SIDE)
    # In voxels from the centre, so that a volume which is not a cube is not sheared.
    points = [
        (torch.arange(side, device=volumes.device) - (side - 1) / 2).reshape(-1, *[1] * (2 - axis))
        for axis, side in enumerate(sides)
    ]
    for axis in range(3):
        first, second = (axis + 1) % 3, (axis + 2) % 3  # The plane that turns about this axis.
        angle = angles[:, axis, None, None, None]
        points[first], points[second] = (
            angle.cos() * points[first] - angle.sin() * points[second],
            angle.sin() * points[first] + angle.cos() * points[second],
        )
    scaled = [(points[axis] + shifts[:, axis, None, None, None]) * 2 / sides[axis] for axis in (2, 1, 0)]
    grid = torch.stack(torch.broadcast_tensors(*scaled), dim=-1)
    return F.grid_sample(volumes, grid, padding_mode="border", align_corners=False)
