"""Telling which samples show one picture, also where a copy was resized or compressed again."""

import numpy as np
from PIL import Image

_SIDE = 16
_NEIGHBOURS = 8
_MOST_VERSIONS = 3  # More pictures than this that are so alike are the nature of the set.
_MOST_DIFFERENCE = 0.2  # as a share of the picture's own contrast
_ISOLATION = 4  # Any other picture must differ this many times as much as a copy does.


def thumbnail(picture: Image.Image) -> bytes:
    return picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()


def originals(thumbnails: dict[str, bytes]) -> dict[str, str]:
    """Given thumbnails by digest, return for each digest the lowest among the versions of its picture.

    Two pictures are versions of one if they hardly differ, and all others differ far more. The second
    condition spares sets whose pictures are all alike, such as X-rays or handwritten digits.
    """
    digests = sorted(thumbnails)
    if len(digests) <= _MOST_VERSIONS:
        return {digest: digest for digest in digests}
    from scipy.cluster.hierarchy import DisjointSet

    versions = DisjointSet(digests)
    greys = np.stack([np.frombuffer(thumbnails[digest], np.uint8) for digest in digests])
    for row, neighbours in enumerate(_likely_neighbours(greys)):
        for copy in _copies_among(neighbours[neighbours != row], row, greys):
            versions.merge(digests[row], digests[copy])
    lowest = {}
    for subset in versions.subsets():
        lowest.update(dict.fromkeys(subset, min(subset)))
    return lowest


def _likely_neighbours(greys: np.ndarray) -> np.ndarray:
    """Return the rows that are about nearest to each row, judged by 4 x 4 means, which is quick."""
    from scipy.spatial import KDTree

    coarse = greys.reshape(-1, 4, _SIDE // 4, 4, _SIDE // 4).mean((2, 4)).reshape(len(greys), -1)
    return np.asarray(KDTree(coarse).query(coarse, min(_NEIGHBOURS, len(greys)), eps=3)[1])


def _copies_among(neighbours: np.ndarray, row: int, greys: np.ndarray) -> list[int]:
    picture = greys[row].astype(np.float32)
    differences = np.sqrt(np.mean((greys[neighbours] - picture) ** 2, axis=1))
    nearest_first = np.argsort(differences)
    for count in range(1, _MOST_VERSIONS):
        last_copy, first_other = differences[nearest_first[count - 1 : count + 1]]
        if last_copy >= _MOST_DIFFERENCE * picture.std():
            break
        if first_other > _ISOLATION * last_copy:
            return list(neighbours[nearest_first[:count]])
    return []
