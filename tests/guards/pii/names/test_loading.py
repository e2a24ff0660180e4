"""Where a model comes from, and what is said when it cannot be had."""

import hashlib
import math
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from guardbus import ConfigError
from guardbus_guards.pii import Names

from .support import marked

TEXT, MARKED = "We met Quill Vex at Acme.", "We met <P Quill Vex> at Acme."


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", f"from guardbus_guards.pii import Names\n{code}"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_folder_of_safetensors_is_a_model(tiny, tmp_path, family):
    assert marked(Names(model=str(tiny.write(tmp_path, family))), TEXT) == MARKED


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx"])
def test_any_other_architecture_runs_from_its_export(tiny, tmp_path, name):
    tiny.write(tmp_path, model_type="deberta")
    with pytest.raises(ConfigError, match="export to ONNX"):
        Names(model=tmp_path)
    tiny.export(tmp_path / name)
    assert marked(Names(model=tmp_path), TEXT) == MARKED


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "vocab.txt"])
def test_a_file_saved_on_windows_reads_the_same(tiny, tmp_path, name):
    path = tiny.write(tmp_path) / name
    path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert marked(Names(model=tmp_path), TEXT) == MARKED


@pytest.mark.parametrize("name", ["config.json", "vocab.txt", "model.safetensors"])
def test_a_missing_or_damaged_file_is_refused_at_once(tiny, tmp_path, name):
    path = tiny.write(tmp_path) / name
    path.write_bytes(path.read_bytes()[:9])
    with pytest.raises(ConfigError, match="could not be loaded"):
        Names(model=tmp_path)
    path.unlink()
    with pytest.raises(ConfigError, match=f"has no .*{name}"):
        Names(model=tmp_path)


def test_a_model_that_ignores_case_finds_names_in_any(tiny, tmp_path):
    vocabulary = tiny.write(tmp_path) / "vocab.txt"
    vocabulary.write_text(
        re.sub(r"(?m)^\w\w+", lambda m: m[0].lower(), "\n".join(tiny.VOCABULARY)), "utf-8"
    )
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert marked(Names(model=tmp_path), TEXT.lower()) == "we met <P quill vex> at acme."


def test_a_model_that_knows_no_people_is_refused(tiny, tmp_path):
    with pytest.raises(ConfigError, match="no label for people"):
        Names(model=tiny.write(tmp_path, id2label={"0": "NEGATIVE", "1": "POSITIVE"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": "PERSON"}, "list"),
        ({"kinds": []}, "one or more"),
        ({"kinds": ["NAME"]}, "PERSON, ADDRESS, LOCATION"),
        ({"model": None}, "folder or a hub name"),
        ({"model": "/no/such/folder"}, "is neither"),
        ({"download": "no"}, "True or False"),
    ],
)
def test_a_bad_option_is_refused(tiny, options, message):
    with pytest.raises(ConfigError, match=message):
        Names(**options)


def test_the_extra_is_needed_only_to_build_one():
    result = python(
        "import sys\nassert 'numpy' not in sys.modules\n"
        "sys.modules['huggingface_hub'] = None\nNames()"
    )
    assert 'pip install ".[names]"' in result.stderr


def test_no_torch_is_loaded_and_telemetry_is_off(folder, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    result = python(
        f"import os, sys\nNames(model={str(folder)!r})('Quill')\n"
        "print('torch' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert result.stdout == "False 1\n", result.stderr


@pytest.fixture
def hub(folder, tmp_path):
    """The environment for a hub on this machine that has one model, and the requests to it."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            path = folder / self.path.rpartition("/")[2]
            is_there = self.path.startswith("/shop/tiny/resolve/") and path.is_file()
            body = path.read_bytes() if is_there else b""
            self.send_response(200 if is_there else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            if not is_there:
                self.send_header(
                    "X-Error-Code", "EntryNotFound" if "/tiny/" in self.path else "RepoNotFound"
                )
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        homes = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        yield homes | {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0"}, requests
        server.shutdown()


def test_a_model_is_fetched_only_when_asked_for_and_only_once(hub):
    environment, requests = hub
    refused = python("Names(model='shop/tiny')", **environment)
    assert "ConfigError" in refused.stderr
    assert "download=True" in refused.stderr
    assert requests == []

    code = "print(Names(model='shop/tiny', download={})('Quill')[0].kind)"
    fetched = python(code.format(True), **environment, TQDM_POSITION="-1")  # as on a terminal
    assert fetched.stdout == "PERSON\n", fetched.stderr
    assert "100%" in fetched.stderr

    requests.clear()
    again = python(f"{code.format(True)}\n{code.format(False)}", **environment)
    assert (again.stdout, requests) == ("PERSON\n" * 2, [])


def test_a_name_that_the_hub_lacks_is_a_clear_error(hub):
    result = python("Names(model='shop/typo', download=True)", **hub[0])
    assert "ConfigError: The model shop/typo could not be downloaded" in result.stderr


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_the_graph_computes_what_the_architecture_defines(tiny, family):
    import numpy as np
    import onnxruntime

    from guardbus_guards.pii._names import graph

    weights, ids, wanted = tiny.weights(family, noise=0.3), [2, 40, 7, 90, 55, 3], [1, 4]
    prefix, query, key, value, out, widen, narrow, first, second = tiny.LAYERS[family]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def table(name):
        return weights[f"{family}.embeddings.{name}_embeddings.weight"]

    x = table("word")[ids] + table("position")[: len(ids)]
    x = norm(x + table("token_type")[0] * (family == "bert"), f"{family}.embeddings.LayerNorm")
    for at in (f"{prefix}.{number}." for number in range(tiny.DEPTH)):
        q, k, v = (np.array(np.hsplit(linear(x, at + n), tiny.HEADS)) for n in (query, key, value))
        odds = np.exp(q @ k.mT / math.sqrt(q.shape[-1]))
        x = norm(
            x + linear(np.hstack(odds / odds.sum(-1, keepdims=True) @ v), at + out), at + first
        )
        wide = linear(x, at + widen)
        wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        x = norm(x + linear(wide, at + narrow), at + second)

    model, matrices = graph.build(tiny.config(family), lambda name: weights[name].copy())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, matrices.values()))
    options.add_external_initializers(list(matrices), values)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    [[logits]] = session.run(None, {"input_ids": np.array([ids]), "wanted": np.array(wanted)})
    assert logits == pytest.approx(linear(x, "classifier")[wanted], abs=0.25)
