"""The labelled picture sets of the reference material, and top-1 accuracy on them."""

import io
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.reference import reference_folder
from tvm_ext.runtime.models.pictures import Preprocessing

_ARCHIVES = {"imagenet": "imagenet_500.zip", "cifar10": "cifar10_1000.zip"}


class PictureSet(NamedTuple):
    pixels: np.ndarray
    """uint8, NHWC."""
    labels: np.ndarray

    def top1(self, classify: Callable[[np.ndarray], np.ndarray], normalize: str) -> float:
        """Percent correct. `classify` takes one NCHW picture; 1001 scores start with a background."""
        preprocessing = Preprocessing(normalize)
        correct = 0
        for pixels, label in zip(self.pixels, self.labels, strict=True):
            picture = preprocessing.normalized(pixels).transpose(2, 0, 1)[np.newaxis]
            scores = np.ravel(classify(np.ascontiguousarray(picture)))
            correct += int(scores.argmax()) - (scores.size == 1001) == label
        return 100 * correct / len(self.labels)


def picture_set(name: str, count: int | None = None) -> PictureSet:
    """The whole of "imagenet" or "cifar10", or `count` pictures spread evenly over it."""
    with zipfile.ZipFile(reference_folder() / "images" / _ARCHIVES[name]) as archive:
        names = sorted(archive.namelist())
        if count is not None and count < len(names):
            names = [names[index * len(names) // count] for index in range(count)]
        pixels = [np.asarray(Image.open(io.BytesIO(archive.read(name))).convert("RGB")) for name in names]
    return PictureSet(np.stack(pixels), np.array([int(name.split("_")[0]) for name in names]))


def onnxruntime_classifier(model: str | bytes) -> Callable[[np.ndarray], np.ndarray]:
    """A model file or a serialised model, fully optimised, on one core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without this, its 8-bit products saturate on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda picture: session.run(None, {name: picture})[0]
