from .surface import SNAPSHOT, surface


def test_the_public_api_is_as_in_the_snapshot():
    """Only add to it, and then run `python -m tests.compatibility.surface`."""
    assert list(surface()) == SNAPSHOT.read_text(encoding="utf-8").splitlines()
