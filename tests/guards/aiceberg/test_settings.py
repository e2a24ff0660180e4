import os
from pathlib import Path

import pytest

from guardbus import ConfigError
from guardbus_guards.aiceberg._environment import settings_from_env

pytestmark = pytest.mark.usefixtures("clean_env")

BASE = "http://127.0.0.1:9"
ENDPOINT = f"{BASE}/eap/v1/event"
URL = f"AICEBERG_API_URL={BASE}\n"
KEY = "AICEBERG_API_KEY=s3cret\n"
PROFILE = "AICEBERG_PROFILE_ID=p-1\n"
PLAIN = URL + KEY + PROFILE


def load(content):
    Path(".env").write_bytes(content if isinstance(content, bytes) else content.encode())
    return settings_from_env()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace("=", " = "),
        PLAIN.replace("=", '="').replace("\n", '"\n'),
        PLAIN.replace("=", "='").replace("\n", "'  # a note\n"),
        PLAIN.replace("AICEBERG", "export AICEBERG"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\u00a0\n"),
        PLAIN.lower(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        f"# café\nOTHER=naïve\n{PLAIN}".encode("cp1252"),
        f"[section]\nnot a setting at all\n# AICEBERG_API_KEY is below\nOTHER=1\n{PLAIN}",
        f"{PLAIN}AICEBERG_USE_CASE_ID=\nUSE_CASE_ID=\nDEFAULT_HEADERS=\n",
        f"{URL}{KEY}PROFILE_ID=p-1\n",
        f"{PLAIN}PROFILE_ID=p-1\n",
        f"AICEBERG_API_KEY=old\n{PLAIN}",
        f"SECRET=s3cret\n{URL}{PROFILE}AICEBERG_API_KEY=${{SECRET}}\n",
        URL + PROFILE + 'DEFAULT_HEADERS={"Authorization": "s3cret"}',
        URL + PROFILE + 'DEFAULT_HEADERS=\'{\n  "authorization": "s3cret"\n}\'',
        PLAIN + 'DEFAULT_HEADERS={"Content-Type": "application/json", "Authorization": "s3cret"}',
    ],
)
def test_a_dotenv_file_is_read_however_it_was_saved(content):
    before = dict(os.environ)
    settings = load(content)
    assert (settings.endpoint, settings.selector) == (ENDPOINT, {"profile_id": "p-1"})
    assert settings.headers == {"authorization": "s3cret", "content-type": "application/json"}
    assert "s3cret" not in repr(settings)
    assert dict(os.environ) == before


@pytest.mark.parametrize("name", ["AICEBERG_USE_CASE_ID", "USE_CASE_ID"])
def test_a_use_case_can_stand_in_for_the_profile(name):
    assert load(f"{URL}{KEY}{name}=u-1").selector == {"use_case_id": "u-1"}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((path, "/eap/v1/event") for path in ("/", "/eap", "/eap/v1/", "/eap/v1/event/")),
        ("/gateway", "/gateway/eap/v1/event"),
        ("/gateway/eap/v1/event", "/gateway/eap/v1/event"),
    ],
)
def test_the_url_may_be_a_base_or_the_endpoint(path, expected):
    assert load(f"{KEY}{PROFILE}AICEBERG_API_URL={BASE}{path}").endpoint == BASE + expected


def test_the_environment_wins_over_the_file(monkeypatch):
    monkeypatch.setenv("AICEBERG_PROFILE_ID", "p-2")
    assert load(f"{URL}{KEY}PROFILE_ID=p-1").selector == {"profile_id": "p-2"}


def test_another_programs_profile_id_does_not_silently_change_the_policy(monkeypatch):
    monkeypatch.setenv("PROFILE_ID", "theirs")
    with pytest.raises(ConfigError, match="AICEBERG_PROFILE_ID and PROFILE_ID"):
        load(PLAIN)


def test_the_environment_alone_is_enough_even_beside_a_folder_named_dotenv(monkeypatch):
    Path(".env").mkdir()
    for line in PLAIN.split():
        monkeypatch.setenv(*line.split("="))
    assert settings_from_env().endpoint == ENDPOINT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "AICEBERG_API_URL.*AICEBERG_API_KEY.*AICEBERG_PROFILE_ID or AICEBERG_USE_CASE_ID"),
        (KEY + PROFILE, r"Set AICEBERG_API_URL \(.*no default\)\. The env"),
        (URL + PROFILE, "Set AICEBERG_API_KEY .*DEFAULT_HEADERS"),
        (PLAIN + "USE_CASE_ID=u", "Both AICEBERG_PROFILE_ID and USE_CASE_ID"),
        (PLAIN + "PROFILE_ID=p-2", "AICEBERG_PROFILE_ID and PROFILE_ID"),
        (PLAIN + 'DEFAULT_HEADERS={"Authorization": "s3cret2"}', "AICEBERG_API_KEY and .* differ"),
        (PLAIN + "DEFAULT_HEADERS={'Authorization': 's3cret'}", "DEFAULT_HEADERS is not a JSON"),
        (PLAIN + 'DEFAULT_HEADERS=["s3cret"]', "DEFAULT_HEADERS is not a JSON"),
        (PLAIN + 'DEFAULT_HEADERS={"X-Team": 7}', "X-Team entry of DEFAULT_HEADERS"),
        (PLAIN + 'DEFAULT_HEADERS={"Key: s3cret": "a"}', "not a valid HTTP header name"),
        (URL + PROFILE + "AICEBERG_API_KEY=\u201cs3cret\u201d", "AICEBERG_API_KEY .*curly quote"),
        (KEY + PROFILE + "AICEBERG_API_URL=127.0.0.1:9", "AICEBERG_API_URL is not a URL"),
        (KEY + PROFILE + "AICEBERG_API_URL=http://127.0.0.1:x", "AICEBERG_API_URL is not a URL"),
        (KEY + PROFILE + "AICEBERG_API_URL=http://me:s3cret@127.0.0.1:9", "must not hold"),
        (KEY + PROFILE + f"AICEBERG_API_URL={BASE}?key=s3cret", "must not hold"),
    ],
)
def test_a_missing_or_ambiguous_setting_is_named_without_its_value(content, message):
    with pytest.raises(ConfigError, match=message) as raised:
        load(content)
    assert "s3cret" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    "line", ['AICEBERG_API_KEY="s3cret', "AICEBERG_API_KEY: s3cret", "set AICEBERG_API_KEY=s3cret"]
)
def test_a_malformed_line_is_logged_by_number_and_its_setting_is_missing(line, caplog):
    with pytest.raises(ConfigError, match="Set AICEBERG_API_KEY") as raised:
        load(f"{URL}{line}\n{PROFILE}")
    assert "line 2" in caplog.text
    assert "s3cret" not in caplog.text + str(raised.value)


def test_the_environment_wins_inside_a_reference_too(monkeypatch):
    content = f"{URL}{KEY}STAGE=test\nPROFILE_ID=${{STAGE}}-${{NO_SUCH_NAME:-1}}"
    assert load(content).selector == {"profile_id": "test-1"}
    monkeypatch.setenv("STAGE", "live")
    assert load(content).selector == {"profile_id": "live-1"}


def test_a_named_file_must_exist():
    with pytest.raises(ConfigError, match=r"Cannot read prod\.env"):
        settings_from_env("prod.env")


def test_a_missing_setting_says_what_was_read_and_names_a_misspelt_one():
    with pytest.raises(ConfigError, match=r"working directory has no \.env"):
        settings_from_env()
    with pytest.raises(
        ConfigError, match=r"\.env were read.*not use them: AICEBERG_KEY\.$"
    ) as error:
        load(f"{URL}{PROFILE}AICEBERG_KEY=s3cret\n")
    assert "s3cret" not in str(error.value)


def test_the_file_may_be_named_from_the_home_folder(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    Path("trial.env").write_text(PLAIN)
    assert settings_from_env("~/trial.env").endpoint == ENDPOINT
    with pytest.raises(ConfigError, match="env_file= takes a file path"):
        settings_from_env(["trial.env"])


@pytest.mark.parametrize(
    "url",
    [
        "https://<HOST>",
        "https://$HOST",
        "http://127.0.0.256",
        "https://a..b",
        f'{BASE}/"',
        "http://",
    ],
)
def test_a_placeholder_or_a_slip_in_the_url_is_refused_before_any_request(url):
    with pytest.raises(ConfigError, match="AICEBERG_API_URL is not a URL"):
        load(f"{KEY}{PROFILE}AICEBERG_API_URL={url}")


@pytest.mark.parametrize("host", ["[::1]:9", "localhost.", "my_gateway", "a-1.example.org:8443"])
def test_every_form_of_host_is_accepted(host):
    settings = load(f"{KEY}{PROFILE}AICEBERG_API_URL=https://{host}")
    assert settings.endpoint == f"https://{host}/eap/v1/event"


@pytest.mark.parametrize("name", ["AICEBERG_API_KEY", "AICEBERG_PROFILE_ID", "AICEBERG_API_URL"])
def test_quotes_that_a_shell_left_in_a_value_are_named(monkeypatch, name):
    monkeypatch.setenv(name, '"s3cret"')
    with pytest.raises(ConfigError, match=f"{name} has quotes"):
        load(PLAIN)
