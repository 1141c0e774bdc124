"""Finding pretrained weights. Missing ones are an error, never a start from scratch."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from cbmlib.kit.models import DETECTORS
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import file_digest

NAME_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_REPOSITORIES = {"cvt13": "microsoft/cvt-13", "vit": "google/vit-base-patch16-224"}
_MEGABYTES = {"cvt13": 80.0, "vit": 346.0, NAME_ENCODER: 91.0}
_TOKENIZER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_FROM_SCRATCH = ", or set MODELS=resnet18 to train from scratch"


class MissingWeights(UserError):
    """Weights that are not on this machine and cannot be fetched."""


class _OnHub(NamedTuple):
    repository: str
    by_hand: Path  # where a user may put its files instead
    extra_files: tuple[str, ...] = ()
    remedy: str = ""


def find_weights(model: str, data: Path, given: str | None = None) -> Path:
    """Return the weights of `model`: those `given`, those under DATA/weights, or the hub's.

    `model` may be NAME_ENCODER.
    """
    source = _source(model, data, given)
    path = source if isinstance(source, Path) else hub_folder(*source)
    if model in _REPOSITORIES or model == NAME_ENCODER:
        return path  # transformers needs the other files of its folder too.
    return weights_file(path)


def weights_download(model: str, data: Path, given: str | None = None) -> tuple[str, float] | None:
    """Return what `find_weights` would download and its megabytes, or None. This uses no network."""
    source = _source(model, data, given)
    if isinstance(source, Path) or source.by_hand.is_dir():
        return None
    if isinstance(_fetch(source.repository, source.extra_files, local_only=True), Path):
        return None
    megabytes = _MEGABYTES.get(model) or _timm_megabytes(model.removeprefix("timm/"))
    return f"{source.repository} from the Hugging Face hub", megabytes


def _source(model: str, data: Path, given: str | None) -> Path | _OnHub:
    if given is not None and not Path(given).exists():
        raise UserError(f"weights: {given} does not exist; correct the path")
    if model in DETECTORS:
        path = Path(given) if given else data / "weights" / f"{model}u.pt"
        if not path.is_file():
            raise MissingWeights(
                f"the COCO weights of {model} are missing; download {model}u.pt from "
                f"https://github.com/ultralytics/assets/releases and put it at {path} "
                "(or set pretrained=false to train from scratch)"
            )
        return path
    if given:
        return Path(given)
    if model == NAME_ENCODER:
        return _OnHub(model, data / "weights" / "minilm", _TOKENIZER_FILES)
    if model in _REPOSITORIES:
        return _OnHub(_REPOSITORIES[model], data / "weights" / model, ("config.json",))
    name = model.removeprefix("timm/")
    return _OnHub(_timm_repository(name), data / "weights" / name, remedy=_FROM_SCRATCH)


def hub_folder(repository: str, by_hand: Path, extra_files: tuple[str, ...] = (), remedy: str = "") -> Path:
    """Return a folder with the model's files. The network is used only if none is on disk."""
    if by_hand.is_dir():
        return by_hand
    for local_only in (True, False):
        found = _fetch(repository, extra_files, local_only)
        if isinstance(found, Path):
            return found
    raise MissingWeights(
        f"could not download {repository} ({found}); put {', '.join([*extra_files, _WEIGHT_FILES[0]])} "
        f"from https://huggingface.co/{repository} into {by_hand}{remedy}"
    )


def _fetch(repository: str, extra_files: tuple[str, ...], local_only: bool) -> Path | str:
    """Return the folder in the hub's cache, or the reason why there is none."""
    from huggingface_hub import hf_hub_download

    for weights in _WEIGHT_FILES:
        try:
            for name in extra_files:
                hf_hub_download(repository, name, local_files_only=local_only)
            return Path(hf_hub_download(repository, weights, local_files_only=local_only)).parent
        except Exception as error:  # The hub's client raises many unrelated types.
            reason = type(error).__name__
    return reason


def weights_file(path: Path) -> Path:
    for file in (path, *(path / name for name in _WEIGHT_FILES)):
        if file.is_file():
            return file
    raise UserError(f"{path} holds no weights; put {' or '.join(_WEIGHT_FILES)} there")


def weights_digest(path: Path) -> str:
    file = weights_file(path)
    return _digest(file, file.stat().st_ctime_ns)


@cache
def _digest(file: Path, changed: int) -> str:
    """The time of change is an argument so that a changed file is read again."""
    return file_digest(file)[:20]


def _timm_repository(name: str) -> str:
    import timm

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None or not config.hf_hub_id:
        raise UserError(
            f"timm has no pretrained weights named '{name}'; correct the tag, or set pretrained=false"
        )
    return str(config.hf_hub_id)


def _timm_megabytes(name: str) -> float:
    import timm
    import torch

    with torch.device("meta"):
        tensors = timm.create_model(name).state_dict().values()
    return float(round(sum(tensor.nbytes for tensor in tensors) / 1e6))
