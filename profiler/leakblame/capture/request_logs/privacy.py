"""Which of a log's values a report may quote. Any other is compared by its hash, and is shown as WITHHELD."""

import functools
import hashlib
import re

WITHHELD = "***"
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(r"passw|pwd|secret|credential|^(pin|otp|cvv)$")
_CREDENTIAL = re.compile(r"^(auth|jwt|sig|signature|bearer|dsn)$|authori[sz]ation|cookie|session|(key|token)s?$")
_CONTENT = re.compile(
    r"prompt|^(input|output|text|body|content|message|completion|question|query|q|email|phone|address|arg|kwarg)s?$"
)
_OF_ITS_FORM = {"type", "format", "kind", "mode", "encoding", "language"}
"""A name that ends so, such as content_type, describes the content and does not hold it."""
_SMALL_NUMBER = re.compile(r"[-+]?\d{1,3}([.,'\s]?\d{3}){0,2}([.,]\d+)?([eE][-+]?\d+)?")
_A_NAME = re.compile(r"([A-Z]{3,7} (?=/))?[\w./:{}+-]{1,64}")
"""One word or path, with at most a method before it. No sentence, structure or e-mail address is spelt so."""
_A_KEY = re.compile(r"(?=[A-Za-z]*\d|\w*[a-z][A-Z]\w*[a-z][A-Z]\w*[a-z][A-Z])[A-Za-z\d]{13}|^eyJ")
_HASHED = "\0"


@functools.lru_cache(maxsize=4096)
def _kind_of_field(name: str) -> str:
    words = [word.lower() for word in _WORDS.findall(name.removeprefix("query."))]
    if words and words[-1] in _OF_ITS_FORM:
        return ""
    kinds = {"secret": _SECRET, "credential": _CREDENTIAL, "content": _CONTENT}
    return next((kind for kind, pattern in kinds.items() if any(map(pattern.search, words))), "")


def _hashed(text: str) -> str:
    return _HASHED + hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def is_withheld(kept: str) -> bool:
    return kept.startswith(_HASHED)


def kept(name: str, text: str) -> str:
    """The text itself only if it is plainly harmless: a small number, or a name in a field that holds no secret and
    nothing that a client wrote."""
    kind = _kind_of_field(name)
    if kind != "secret" and len(text) < 24 and _SMALL_NUMBER.fullmatch(text):
        return text
    return text if not kind and _A_NAME.fullmatch(text) and not _A_KEY.search(text) else _hashed(text)


def kept_as_a_label(name: str, text: str) -> str:
    """The user has asked for this field, so only a credential is withheld."""
    is_a_credential = _kind_of_field(name) in ("secret", "credential") and is_withheld(kept(name, text))
    return _hashed(text) if is_a_credential else text[:100]
