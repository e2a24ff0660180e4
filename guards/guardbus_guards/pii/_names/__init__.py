"""Finds people's names and street addresses, with a language model that runs in this process."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from guardbus import ConfigError
from guardbus_guards.pii._names import addresses, people
from guardbus_guards.pii._names.sentences import passages
from guardbus_guards.pii._names.words import LIKELY, Word, spans, split
from guardbus_guards.pii._spans import Span

if TYPE_CHECKING:
    from guardbus_guards.pii._names.model import Model

KINDS = ("PERSON", "ADDRESS", "LOCATION")
DEFAULT_MODEL = "dslim/distilbert-NER"


class Names:
    """A detector of people's names and street addresses, for `PII(detectors=[Names()])`.

    The detector runs a small language model on the CPU, and needs the `names` extra. Creating it
    loads the model, which takes about a second, so create one instance and share it.

    :param model: The name of a token-classification model on the Hugging Face hub, or the path of
        its folder.
    :param download: Whether to download the model if it is not on this machine.
    :param kinds: The kinds to find, out of `"PERSON"`, `"ADDRESS"` and `"LOCATION"`. A location is
        a town, region or country that is not part of an address.
    :ivar kinds: The kinds that this detector finds, as a tuple.
    :raises ConfigError: If an option is invalid, the extra is not installed, or the model is
        missing or unsuitable.
    """

    def __init__(
        self,
        *,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        download: bool = False,
        kinds: Iterable[str] = ("PERSON", "ADDRESS"),
    ) -> None:
        self.kinds = tuple(kinds) if isinstance(kinds, Iterable) else ()
        if not self.kinds or not all(kind in KINDS for kind in self.kinds):
            raise ConfigError(f"kinds= takes a list of one or more of: {', '.join(KINDS)}.")
        if not isinstance(model, (str, os.PathLike)) or not model:
            raise ConfigError('model= takes a folder or a hub name, as in "owner/name".')
        if not isinstance(download, bool):
            raise ConfigError("download= takes True or False.")
        self._model = _load(model, download=download)

    def __call__(self, text: str) -> list[Span]:
        """Find the names and addresses in a text.

        The call blocks while the model runs. Several threads may call the detector at once.

        :param text: The text to search.
        :return: The spans that were found, in order.
        :raises TypeError: If `text` is not a string.
        """
        if not isinstance(text, str):
            raise TypeError(f"Names takes a str, not {type(text).__name__}.")
        return [
            Span(offset + start, offset + end, kind)
            for offset, passage in passages(text)
            for start, end, kind in sorted(self._spans(passage))
            if kind in self.kinds
        ]

    def _spans(self, passage: str) -> Iterator[tuple[int, int, str]]:
        words = split(passage)
        self._model.tag(words)
        # Each kind is sought only outside earlier matches, so "Victoria Road" is not a person.
        stretches = [words]
        finders = {"ADDRESS": addresses.find, "PERSON": people.find, "LOCATION": _places}
        for kind, find in finders.items():
            if kind not in self.kinds:
                continue
            left = []
            for stretch in stretches:
                done = 0
                for first, end in find(stretch):
                    yield from ((*span, kind) for span in spans(stretch[first:end], passage))
                    left.append(stretch[done:first])
                    done = end
                left.append(stretch[done:])
            stretches = left


def _places(words: list[Word]) -> Iterator[tuple[int, int]]:
    start = 0
    for is_place, run in groupby(words, lambda word: word.place > LIKELY):
        end = start + len(list(run))
        if is_place:
            yield start, end
        start = end


def _load(model: str | os.PathLike[str], *, download: bool) -> Model:
    # ONNX Runtime reports its use to Microsoft, unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        from guardbus_guards.pii._names.files import locate
        from guardbus_guards.pii._names.model import Model
    except ImportError as error:
        raise ConfigError(
            f"Names needs {error.name}. Install guardbus with its names extra: "
            'pip install ".[names]" in a checkout.'
        ) from error
    try:
        return Model(locate(model, download=download))
    except ConfigError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ConfigError(
            f"The model {model} could not be loaded ({error}). Check that its files are complete, "
            "and that it is a token-classification model."
        ) from error
