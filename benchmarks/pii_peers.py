"""Other detectors, set to the kinds that `PII` finds, as functions from a text to its spans."""

import os
import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec

Detect = Callable[[str], Iterable[tuple[int, int, str]]]


def _presidio() -> Detect:
    """Its recognisers are called directly, which is its fastest path and needs no model."""
    import tldextract
    from presidio_analyzer import predefined_recognizers as known

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # stay offline
    recognisers = {
        "EMAIL": known.EmailRecognizer(),
        "PHONE": known.PhoneRecognizer(),
        "CREDIT_CARD": known.CreditCardRecognizer(),
        "US_SSN": known.UsSsnRecognizer(),
        "IBAN": known.IbanRecognizer(),
        "IP_ADDRESS": known.IpRecognizer(),
    }

    def detect(text: str) -> list[tuple[int, int, str]]:
        return [
            (result.start, result.end, kind)
            for kind, recogniser in recognisers.items()
            for result in recogniser.analyze(text, recogniser.supported_entities, None)
            if result.score >= 0.4  # more accurate than its default of 0
        ]

    return detect


def _datafog_core() -> Detect:
    """It is written in Rust, and has no IBANs."""
    os.environ.update(DATAFOG_NO_TELEMETRY="1", DO_NOT_TRACK="1")
    import datafog_core

    options = {"entities": ["EMAIL", "PHONE", "CREDIT_CARD", "SSN", "IP_ADDRESS"]}
    renamed = {name: "US_SSN" if name == "SSN" else name for name in options["entities"]}

    def detect(text: str) -> list[tuple[int, int, str]]:
        return [
            (found.codepoint_range.start, found.codepoint_range.end, renamed[found.entity_type])
            for found in datafog_core.scan(text, options)
        ]

    return detect


def installed() -> dict[str, Detect]:
    peers = {}
    for name, build in {"presidio-analyzer": _presidio, "datafog-core": _datafog_core}.items():
        if find_spec(name.replace("-", "_")):
            peers[name] = build()
        else:
            print(f"Skipped {name}, which is not installed.", file=sys.stderr)
    return peers
