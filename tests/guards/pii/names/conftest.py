import os

import pytest

from guardbus import ConfigError
from guardbus_guards.pii import Names


@pytest.fixture(scope="session")
def tiny():
    for module in ("huggingface_hub", "onnx", "onnxruntime", "safetensors", "tokenizers"):
        pytest.importorskip(module, reason='needs the extra "names"')
    from . import tiny_model

    return tiny_model


@pytest.fixture(scope="session")
def folder(tiny, tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def names(folder):
    """With a model that knows a few words, whatever stands around them."""
    return Names(model=folder)


@pytest.fixture(scope="session")
def real():
    """With the default model."""
    try:
        return Names()
    except ConfigError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
