"""torch.export programs, against PyTorch."""

import json
import zipfile

import numpy as np
import pytest

from tests.model.frontends.onnx_models import assert_canonical
from tvm_ext.errors import InputError
from tvm_ext.model.frontends import import_model


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("onnxscript")
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def saved(torch, tmp_path_factory):
    torch.manual_seed(0)
    nn = torch.nn
    layers = (
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU6(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 5),
    )
    module, pictures = nn.Sequential(*layers).eval(), torch.randn(4, 3, 6, 6)
    program = torch.export.export(module, (pictures,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    path = tmp_path_factory.mktemp("torch") / "net.pt2"
    torch.export.save(program, path)
    return path, pictures.numpy(), module(pictures[:1]).detach().numpy()


def test_a_saved_program_is_quantised(saved):
    path, pictures, expected = saved
    imported = import_model(path, calibration=pictures)
    assert_canonical(imported)
    actual = imported.run_source({imported.inputs[0].name: pictures[:1]})[imported.output_names[0]]
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_training_mode_and_bare_modules_are_refused(torch):
    module = torch.nn.Dropout()
    with pytest.raises(InputError, match=r"Export it first, with torch\.export\.export"):
        import_model(module)
    with pytest.raises(InputError, match=r"training mode.*Call eval\(\)"):
        import_model(torch.export.export(module, (torch.ones(2),)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"use_pickle": True}, "pickled objects"),
        ({"expr_str": "print(1)"}, "the expr_str 'print"),
        ({"target": "torch.load"}, "the target 'torch.load'"),
        ({"name": "a b"}, "the name 'a b'"),
    ],
)
def test_a_file_that_could_run_code_is_refused(tmp_path, fields, message):
    with zipfile.ZipFile(tmp_path / "net.pt2", "w") as archive:
        archive.writestr("net/models/model.json", json.dumps({"inner": [fields]}))
        for kind in ("weights", "constants"):
            archive.writestr(f"net/data/{kind}/model_{kind}_config.json", "{}")
    with pytest.raises(InputError, match=f"contains {message}.*could run code"):
        import_model(tmp_path / "net.pt2")


def test_another_archive_is_refused(tmp_path):
    np.savez(tmp_path / "weights.npz", w=np.ones(2))
    with pytest.raises(InputError, match=r"not a program saved by torch\.export\.save"):
        import_model(tmp_path / "weights.npz")
