"""Turns words into a model's tokens."""

from __future__ import annotations

import math

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from guardbus_guards.pii._names.files import Files
from guardbus_guards.pii._names.words import Word

# A word's first tokens tell what it is, and each one costs time.
_MOST_TOKENS = {"letters": 4, "number": 1, "code": 1, "sign": 2}
_STAND_IN = "it"  # for a URL or an identifier


class Vocabulary:
    def __init__(self, files: Files) -> None:
        text = files.vocabulary.read_text(encoding="utf-8-sig")
        if files.vocabulary.suffix == ".txt":
            pieces = {piece: number for number, piece in enumerate(text.split("\n")) if piece}
            tokenizer = Tokenizer(models.WordPiece(pieces))
            tokenizer.normalizer = normalizers.BertNormalizer(lowercase=files.lower_case)
            tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
            self._tokenizer = tokenizer.compile()
            marks = [pieces["[CLS]"], pieces["[SEP]"]]
        else:
            self._tokenizer = Tokenizer.from_str(text).compile()
            marks = self._tokenizer.encode("", padding=None).ids
        self.opening, self.closing = marks[:1], marks[1:]
        self.is_cased = self._ids("Name") != self._ids("name")
        self._unknown = self._tokenizer.token_to_id("[UNK]")

    def tokens(self, word: Word) -> list[int]:
        text = _STAND_IN if word.shape == "code" else word.shown
        return self._ids(text)[: _MOST_TOKENS[word.shape]]

    def rank(self, text: str) -> float:
        """Its place in the vocabulary, where frequent words come first."""
        ids = self._ids(text)
        return ids[0] if len(ids) == 1 and ids[0] != self._unknown else math.inf

    def _ids(self, text: str) -> list[int]:
        # The space tells some tokenizers that a word starts. Half a surrogate pair is refused.
        text = " " + text.encode(errors="replace").decode()
        return self._tokenizer.encode(text, add_special_tokens=False, padding=None).ids
