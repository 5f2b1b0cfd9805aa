"""A pretrained classifier with all that it takes to quantise and try it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.model.frontends.foreign import require, summary_of
from tvm_ext.ndarrays import Array
from tvm_ext.runtime.models import Frame, Preprocessing, read_labels, read_picture

__all__ = ["WEIGHTS", "Demo", "fetch_demo"]

WEIGHTS = "timm/resnet18.a1_in1k"
_CLASS_NAMES = "microsoft/resnet-50"
_PICTURES = Path(__file__).with_name("pictures")
_PHOTOGRAPH = _PICTURES / "coffee.jpg"
_PATIENCE_SECONDS = 5


class Demo(NamedTuple):
    model: Any
    """A float `onnx.ModelProto` that takes one picture, normalised as for ImageNet."""
    calibration: Array
    picture: Path
    credit: str
    labels: list[str]


def fetch_demo() -> Demo:
    """Download ResNet-18 from Hugging Face, or take it from the cache."""
    require("the demo network", "demo", "huggingface_hub", "safetensors", "onnx", "onnxruntime", "PIL")
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    from tvm_ext.model.frontends.demo.resnet import build_resnet

    labels = read_labels(_download(_CLASS_NAMES, "config.json"))
    weights = _download(WEIGHTS, "model.safetensors")
    try:
        model = build_resnet(load_file(weights))
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{weights} is damaged ({summary_of(error)}). Delete it and try again.") from None
    calibration = np.stack(list(_calibration_views()))
    return Demo(model, calibration, _PHOTOGRAPH, "photograph by Rachel Michetti, CC0", labels)


def _download(repository: str, file: str) -> str:
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
        return cached
    try:
        # A download retries for a long time, so one quick request comes first.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, file), timeout=_PATIENCE_SECONDS)
        return str(hub.hf_hub_download(repository, file))
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        raise InputError(
            f"cannot download {file} of {repository} from Hugging Face ({summary_of(error)}). "
            "Try again when this machine is online."
        ) from error


def _calibration_views() -> Iterator[Array]:
    """Each picture but the one to classify, whole and closer up, and mirrored."""
    frame = Frame(224, 224, 3, channels_first=True)
    for path in sorted(set(_PICTURES.glob("*.jpg")) - {_PHOTOGRAPH}):
        for mirror, fraction in ((1, 1.0), (-1, 0.7)):
            preprocessing = Preprocessing("imagenet", resize="crop", crop_fraction=fraction)
            pixels = preprocessing.normalized(read_picture(path, frame, preprocessing))
            yield pixels[:, ::mirror].transpose(2, 0, 1)
