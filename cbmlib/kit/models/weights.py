"""Finding pretrained weights. Missing ones are an error, never a start from scratch."""

from functools import cache
from pathlib import Path

from cbmlib.kit.models import DETECTORS
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import file_digest

NAME_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_REPOSITORIES = {"cvt13": "microsoft/cvt-13", "vit": "google/vit-base-patch16-224"}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def find_weights(model: str, data: Path, given: str | None = None) -> Path:
    """Return the weights of `model`: those `given`, those under DATA/weights, or the hub's."""
    if given is not None and not Path(given).exists():
        raise UserError(f"weights: {given} does not exist; correct the path")
    if model in DETECTORS:
        path = Path(given) if given else data / "weights" / f"{model}u.pt"
        if not path.is_file():
            raise UserError(
                f"the COCO weights of {model} are missing; download {model}u.pt from "
                f"https://github.com/ultralytics/assets/releases and put it at {path} "
                "(or set pretrained=false to train from scratch)"
            )
        return path
    if model in _REPOSITORIES:
        return (
            Path(given)
            if given
            else hub_folder(_REPOSITORIES[model], data / "weights" / model, ("config.json",))
        )
    if given:
        return weights_file(Path(given))
    name = model.removeprefix("timm/")
    return weights_file(hub_folder(_timm_repository(name), data / "weights" / name))


def hub_folder(repository: str, by_hand: Path, extra_files: tuple[str, ...] = ()) -> Path:
    """Return a folder with the model's files. The network is used only if none is on disk."""
    if by_hand.is_dir():
        return by_hand
    from huggingface_hub import hf_hub_download

    reason = ""
    for local_only in (True, False):
        for weights in _WEIGHT_FILES:
            try:
                paths = [
                    hf_hub_download(repository, f, local_files_only=local_only)
                    for f in (*extra_files, weights)
                ]
                return Path(paths[-1]).parent
            except Exception as error:  # The hub's client raises many unrelated types.
                reason = type(error).__name__
    raise UserError(
        f"could not download {repository} ({reason}); put {', '.join([*extra_files, _WEIGHT_FILES[0]])} "
        f"from https://huggingface.co/{repository} into {by_hand}"
    )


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
