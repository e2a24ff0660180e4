"""Finds a model's files: in a folder, in the hub's cache or, if that is allowed, on the hub."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from huggingface_hub import errors, hf_hub_download

from guardbus import ConfigError
from guardbus_guards.pii._names import graph

_Fetch: TypeAlias = Callable[[str], Path | None]  # from a file's name to the file, if there is one

_ONNX = ("model.onnx", "onnx/model.onnx")


class Files(NamedTuple):
    config: dict[str, Any]
    weights: Path  # safetensors or ONNX
    vocabulary: Path  # tokenizer.json or vocab.txt
    lower_case: bool  # whether a vocab.txt is for text in lower case


class _Missing(Exception):
    pass


def locate(model: str | os.PathLike[str], *, download: bool) -> Files:
    folder = Path(model).expanduser()
    if folder.is_dir():
        try:
            return _gather(lambda name: folder / name if (folder / name).is_file() else None)
        except _Missing as missing:
            raise ConfigError(f"The model in {folder} has no {missing}.") from None
    if not isinstance(model, str):
        raise ConfigError(f"model= names {folder}, which is not a folder.")
    try:
        return _gather(_from_hub(model, offline=True))
    except errors.HFValidationError:
        raise ConfigError(
            f'model= takes a folder or a hub name, as in "owner/name". {model!r} is neither.'
        ) from None
    except _Missing:
        if not download:
            raise ConfigError(
                f"The model {model} is not on this machine. Pass download=True to fetch it from "
                "huggingface.co once, or pass a folder that holds it as model=."
            ) from None
    try:
        return _gather(_from_hub(model, offline=False))
    except (_Missing, OSError, errors.HfHubHTTPError) as error:
        cause = f"The hub gave no {error}" if isinstance(error, _Missing) else type(error).__name__
        raise ConfigError(
            f"The model {model} could not be downloaded. {cause}. Check its name and the "
            "connection, or pass a folder that holds it as model=."
        ) from error


def _from_hub(model: str, *, offline: bool) -> _Fetch:
    def fetch(name: str) -> Path | None:
        try:
            return Path(hf_hub_download(model, name, local_files_only=offline))
        except errors.EntryNotFoundError:  # also what a failed connection gives
            return None

    return fetch


def _gather(fetch: _Fetch) -> Files:
    def first(*names: str, hint: str = "") -> Path:
        if found := next(filter(None, map(fetch, names)), None):
            return found
        raise _Missing(" or ".join(names) + hint)

    config = json.loads(first("config.json").read_bytes())
    vocabulary = first("tokenizer.json", "vocab.txt")
    settings = {}
    if vocabulary.suffix == ".txt":
        settings = json.loads(first("tokenizer_config.json").read_bytes())
    if graph.can_build(config):
        weights = first("model.safetensors", *_ONNX)
    else:
        weights = first(*_ONNX, hint=". Only BERT and DistilBERT run without an export to ONNX")
    return Files(config, weights, vocabulary, settings.get("do_lower_case", True))
