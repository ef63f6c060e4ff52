import pytest

from xlalens.framing.sieve import SHORTEST
from xlalens.parsing.catalogue.loader import built_in
from xlalens.parsing.event_scan import signature_matcher

SIGNATURES = built_in().signatures


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.name)
def test_each_signature_takes_its_sample_and_not_its_near_miss(signature):
    matcher = signature_matcher(())
    assert matcher.match(signature.sample)[0] == signature
    assert (matcher.match(signature.near_miss) or [None])[0] != signature
    assert signature.summary and signature.source and signature.words
    assert signature.advice or signature.role not in ("cause", "hint")


def test_names_are_distinct():
    assert len({signature.name for signature in SIGNATURES}) == len(SIGNATURES)


def test_few_words_are_too_short_for_the_sieve():
    """Each two dozen of them cost another pass over the whole log."""
    assert len({word for signature in SIGNATURES for word in signature.words if len(word) < SHORTEST}) <= 40
