"""Runs a token-classification model over words, on one thread of the CPU."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime
from anyio import NoEventLoopError, from_thread
from safetensors import safe_open

from guardbus import ConfigError
from guardbus_guards.pii._names import candidates, graph
from guardbus_guards.pii._names.files import Files
from guardbus_guards.pii._names.vocabulary import Vocabulary
from guardbus_guards.pii._names.words import LIKELY, Word

_PERSON = re.compile(r"PER|PERSON|(?:FIRST|MIDDLE|LAST|GIVEN|SUR|FULL)?NAME|PRIVATEPERSON")
_PLACE = re.compile(r"LOC|LOCATION|GPE|CITY|STATE|COUNTRY|STREET|(?:STREET|PRIVATE)?ADDRESS")
_OTHER = re.compile(r"ORG|ORGANI[SZ]ATION|COMPANY(?:NAME)?|MISC")

_WINDOW = 128  # tokens. A longer one costs more for each token, and is no more accurate.
_OVERLAP = 32
_CONTEXT = 5  # words that the model reads on each side of one that may be a name


def _groups(labels: Mapping[str, str]) -> graph.Array:
    """A matrix that sums the labels' probabilities into a person's, a place's and another's."""
    names = [labels[str(number)].upper() for number in range(len(labels))]
    names = [re.sub(r"^[BIELSU]-|_", "", name) for name in names]
    kinds = (_PERSON, _PLACE, _OTHER)
    groups = np.array([[bool(kind.fullmatch(name)) for kind in kinds] for name in names], float)
    if not names or not groups[:, 0].any():
        raise ConfigError(
            "This model has no label for people, such as B-PER. Pass a model for named-entity "
            "recognition as model=."
        )
    return groups


def _session(files: Files) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # runs share the cores among them
    options.log_severity_level = 4  # an error is raised, and need not be printed too
    providers = ["CPUExecutionProvider"]
    if files.weights.suffix == ".onnx":
        return onnxruntime.InferenceSession(files.weights, options, providers)
    with safe_open(files.weights, "np", backend="pread") as weights:
        model, matrices = graph.build(files.config, weights.get_tensor)
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, matrices.values()))
    options.add_external_initializers(list(matrices), values)
    return onnxruntime.InferenceSession(model, options, providers)


def _windows(length: int, size: int) -> Iterator[tuple[int, range]]:
    """The start of each window, and the tokens that it judges: those not close to a cut edge."""
    margin = min(_OVERLAP, size // 2) // 2
    for start in range(0, max(length - 2 * margin, 1), size - 2 * margin):
        end = start + size
        yield start, range(start + margin if start else 0, end - margin if end < length else length)


class Model:
    def __init__(self, files: Files) -> None:
        self._groups = _groups(files.config.get("id2label", {}))
        self._vocabulary = Vocabulary(files)
        self._session = _session(files)
        self._inputs = [item.name for item in self._session.get_inputs()]
        self._window = min(_WINDOW, files.config.get("max_position_embeddings", _WINDOW) - 4)
        self._scores(self._vocabulary.closing, [0])  # an unfit graph fails now, and not in a run

    def tag(self, words: list[Word]) -> None:
        """Fill in how likely each word is to be a name."""
        vocabulary = self._vocabulary
        asked = candidates.pick(words, vocabulary.rank if vocabulary.is_cased else None)
        near = {n for index in asked for n in range(index - _CONTEXT, index + _CONTEXT + 1)}
        ids: list[int] = []
        starting: dict[int, Word] = {}
        for index, word in enumerate(words):
            tokens = vocabulary.tokens(word) if index in near else []
            if tokens and index in asked:
                starting[len(ids)] = word
            ids += tokens
        for start, judged in _windows(len(ids), self._window):
            if wanted := [position - start for position in judged if position in starting]:
                with suppress(NoEventLoopError):  # a check that timed out stops using the CPU
                    from_thread.check_cancelled()
                scores = self._scores(ids[start : start + self._window], wanted)
                for position, row in zip(wanted, scores.tolist(), strict=True):
                    word = starting[start + position]
                    word.person, word.place, word.other = row
                    if word.named > LIKELY and word.shown.islower():
                        word.shown = word.key.title()

    def _scores(self, ids: list[int], wanted: list[int]) -> graph.Array:
        """Three probabilities for each of the `wanted` positions in `ids`."""
        opening = self._vocabulary.opening
        row = np.array([opening + ids + self._vocabulary.closing], np.int64)
        given = {
            "input_ids": row,
            "attention_mask": np.ones_like(row),
            "token_type_ids": np.zeros_like(row),
            "wanted": np.array(wanted, np.int64) + len(opening),
        }
        logits = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        if "wanted" not in self._inputs:
            logits = logits[given["wanted"]]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores: graph.Array = odds / odds.sum(axis=1, keepdims=True) @ self._groups
        return scores
