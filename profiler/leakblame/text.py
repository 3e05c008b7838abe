"""Users' text, made safe to print."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, are spelt out."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def file_name(path: str) -> str:
    """With its folder, if the name alone says nothing, and without an extension module's platform tag."""
    path = re.sub(r"\.cpython-[\w-]+\.so$", ".so", path)
    return "/".join(path.split("/")[-2 if path.endswith(("/__init__.py", "/mod.rs")) else -1 :])
