"""A form is a text with every digit as 0. A log has few, so work that digits don't change is done once for each."""

from collections.abc import Callable
from functools import wraps
from typing import AnyStr, TypeVar

Answer = TypeVar("Answer")

#: Translates each digit to 0.
ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_MOST_REMEMBERED = 1 << 14
#: A longer text seldom comes again, and would be costly to keep.
_LONGEST = 2000


def form_of(text: str | bytes) -> bytes:
    return (text if isinstance(text, bytes) else text.encode(errors="surrogatepass")).translate(ZEROED)


def by_form(function: Callable[[AnyStr], Answer]) -> Callable[[AnyStr], Answer]:
    """Remembers the answer for one real text of each form."""
    known: dict[bytes, Answer] = {}

    @wraps(function)
    def remembering(text: AnyStr) -> Answer:
        if len(text) > _LONGEST:
            return function(text)
        form = form_of(text)
        try:
            return known[form]
        except KeyError:
            pass
        if len(known) == _MOST_REMEMBERED:
            known.clear()
        answer = known[form] = function(text)
        return answer

    return remembering
