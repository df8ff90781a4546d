"""Users' text, made fit for a document."""

import re

_UNFIT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_PICTURES = 0x2400


def _stand_in(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(_PICTURES + code) if code < 0x20 else "\u2421" if code == 0x7F else "\ufffd"


def visible(text: str) -> str:
    """XML cannot hold a control character and a browser hides it, so each becomes its picture, such as ␛."""
    return _UNFIT.sub(_stand_in, text)
