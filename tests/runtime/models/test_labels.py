import numpy as np
import pytest

from tvm_ext.errors import InputError
from tvm_ext.runtime.models.labels import read_labels, top_k


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "labels").write_bytes(text.encode(encoding))
        return read_labels(tmp_path / "labels")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "café\r\ncat, tabby \r\n\r\n",
        'café\r\r\n"cat, tabby"\r\r\n',
        "1: cat, tabby\n0: café",
        '"id","name"\r\n"0","café"\r\n"1","cat, tabby"\r\n',
        "sep=;\r\n0;café;\r\n1;cat, tabby;\r\n;;\r\n",
        "1 café\n2 cat, tabby",
        "n01440764 café\nn01443537 cat, tabby\n",
        ' ["café", "cat, tabby"]',
        '{"0": ["n01", "café"], "1": ["n02", "cat, tabby"]}',
        '{"cat, tabby": 1, "café": 0}',
        '{"depth": 50, "id2label": {"1": "cat, tabby", "0": "café"}}',
        "{0: 'café',\n 1: \"cat, tabby\"}",
    ],
)
def test_lists_as_people_save_them(read, text, encoding):
    assert read(text, encoding) == ["café", "cat, tabby"]


@pytest.mark.parametrize("names", [["0", "1"], ["20 km/h", "30 km/h"], ["[UNK]", "a"], ["a", "b", "", "c"]])
def test_names_that_look_like_markup_stay(read, names):
    assert read("\n".join(names)) == names


def test_control_characters_do_not_reach_the_terminal(read):
    assert read("a\x1b[2Jb") == ["a [2Jb"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "holds no labels"),
        ("\0\1", "not a text file"),
        ('["a", ', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"0": "a", "2": "b"}', "no list of class names"),
        ('{"model_type": "resnet"}', "no list of class names"),
    ],
    ids=range(6),
)
def test_unusable_lists(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_logits_go_through_a_softmax_and_probabilities_do_not():
    assert top_k([np.log([1, 6, 3])], 2, "abc") == [
        (1, "b", pytest.approx(np.log(6)), pytest.approx(0.6)),
        (2, "c", pytest.approx(np.log(3)), pytest.approx(0.3)),
    ]
    assert [(p.label, p.probability) for p in top_k([0.25, 0.75])] == [("class 1", 0.75), ("class 0", 0.25)]


def test_a_background_class_may_be_on_either_side():
    assert top_k(np.arange(1001), 1, [str(n) for n in range(1000)])[0].label == "999"
    assert top_k([3, 1], 1, ["background", "a", "b"])[0].label == "a"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 2)),), "has no top-k"),
        (([1, 2], 0), "1 or more"),
        (([1, 2], 1, "abc"), "3 labels for 2 classes"),
    ],
)
def test_unusable_scores(arguments, message):
    with pytest.raises(InputError, match=message):
        top_k(*arguments)
