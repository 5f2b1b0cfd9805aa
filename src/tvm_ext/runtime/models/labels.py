"""Class names, and a classifier's best guesses."""

import ast
import contextlib
import csv
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tvm_ext.errors import InputError
from tvm_ext.files import PathLike, read_text

__all__ = ["Prediction", "read_labels", "top_k"]

MAX_BYTES = 16 << 20
_MAX_LITERAL_LENGTH = 1 << 20
_JSON_START = re.compile(r'\{|\[\s*["\[\]]')
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\.?\s+)(\S.*)")
_SYNSET = re.compile(r"^n\d{8}[\s,]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Prediction(NamedTuple):
    index: int  # type: ignore[assignment]  # Shadows tuple.index.
    label: str
    score: float
    probability: float


def read_labels(path: PathLike) -> list[str]:
    """Read one name a line (numbered or not), a JSON list or table, or a Hugging Face config.json."""
    text = read_text(path, "label list", MAX_BYTES).rstrip()
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Give a list with one class name on each line.")
    names = _from_json(text, path) if _JSON_START.match(text.lstrip()) else _from_lines(text)
    if not names:
        raise InputError(f"{path} holds no labels. Give a list with one class name on each line.")
    # A name goes to a terminal, which would obey control characters.
    return [_CONTROL.sub(" ", name).strip() for name in names]


def _from_lines(text: str) -> list[str]:
    lines = [line.strip() for line in text.lstrip("\n").split("\n")] if text else []
    if not any(lines[1::2]):  # Doubled line endings, as Python's csv module writes them on Windows.
        lines = lines[::2]
    if names := _from_spreadsheet(lines):
        return [_SYNSET.sub("", name) for name in names]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if len(numbered) == sum(map(bool, lines)):
        lines = _in_order({int(match[1]): match[2] for match in numbered}) or lines
    return [_SYNSET.sub("", _unquoted(line)) for line in lines]


def _from_spreadsheet(lines: list[str]) -> list[str] | None:
    """The names in a column beside a column of their numbers, below any headings."""
    for delimiter in ",;\t":
        try:
            rows = [[cell for cell in row if cell.strip()] for row in csv.reader(lines, delimiter=delimiter)]
        except csv.Error:
            continue
        body = list(itertools.dropwhile(lambda row: not _is_numbered(row), filter(None, rows)))
        headings = sum(map(bool, rows)) - len(body)
        if headings < len(body) and all(map(_is_numbered, body)):
            names = _in_order({int(number): name for number, name in body})
            if names and len(names) == len(body):
                return names
    return None


def _is_numbered(row: list[str]) -> bool:
    return len(row) == 2 and bool(re.fullmatch(r"\d{1,9}", row[0]))


def _unquoted(name: str) -> str:
    """Undo the quoting that a spreadsheet gives to a name with a comma in it."""
    return next(csv.reader([name]))[0] if re.fullmatch(r'"([^"]|""){0,9999}"', name) else name


def _parsed(text: str, path: PathLike) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        # A much-copied list of the ImageNet classes is a Python dict.
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(table := ast.literal_eval(text.strip()[:_MAX_LITERAL_LENGTH]), dict):
                return {str(key): value for key, value in table.items()}
        raise InputError(f"{path} is not valid JSON ({error}). Repair it, or give one name a line.") from None


def _from_json(text: str, path: PathLike) -> list[str]:
    content = _parsed(text, path)
    if isinstance(content, dict):
        content = _from_table(content.get("id2label", content))
    # Keras lists each class as [synset, name].
    names = [entry[-1] if isinstance(entry, list) and entry else entry for entry in content or [None]]
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            f"{path} holds no list of class names. Give a JSON list, a table from every class number "
            "to its name, or a config.json with id2label."
        )
    return names


def _from_table(table: Any) -> list[Any] | None:
    if not isinstance(table, dict):
        return None
    if all(isinstance(number, int) for number in table.values()):
        return _in_order({number: name for name, number in table.items()})
    if all(re.fullmatch(r"\d{1,9}", key) for key in table):
        return _in_order({int(key): name for key, name in table.items()})
    return None


def _in_order(table: dict[int, Any]) -> list[Any] | None:
    """The values, if the keys count up from 0 or 1."""
    numbers = sorted(table)
    if numbers and numbers[0] in (0, 1) and numbers[-1] - numbers[0] == len(numbers) - 1:
        return [table[number] for number in numbers]
    return None


def top_k(scores: npt.ArrayLike, k: int = 5, labels: Sequence[str] | None = None) -> list[Prediction]:
    """The `k` best classes of one sample. Scores that are not probabilities go through a softmax.

    Quantised scores should be dequantised first. A leading background class may be in the scores alone,
    or in the labels alone.
    """
    values = np.atleast_1d(np.squeeze(np.asarray(scores, np.float64)))
    if values.ndim != 1 or not values.size:
        raise InputError(f"an output of shape {np.shape(scores)} is not one score a class, so has no top-k.")
    if k < 1:
        raise InputError(f"cannot list the best {k} classes. Ask for 1 or more.")
    names = _names(labels, len(values))
    # Eight-bit probabilities lose their long tail, so they can sum to well under one.
    if values.min() >= 0 and values.max() <= 1 and 0.5 <= values.sum() <= 1.1:
        probabilities = values
    else:
        weights = np.exp(values - values.max())
        probabilities = weights / weights.sum()
    best = np.argsort(-values, kind="stable")[:k]
    return [Prediction(int(i), names[i], float(values[i]), float(probabilities[i])) for i in best]


def _names(labels: Sequence[str] | None, classes: int) -> Sequence[str]:
    if labels is None:
        return [f"class {index}" for index in range(classes)]
    if len(labels) == classes:
        return labels
    if (len(labels), classes) == (1000, 1001):
        return ["background", *labels]
    if len(labels) == classes + 1 and re.search(r"background|dummy|\?\?\?", labels[0], re.IGNORECASE):
        return labels[1:]
    raise InputError(f"there are {len(labels)} labels for {classes} classes. Give this model's own list.")
