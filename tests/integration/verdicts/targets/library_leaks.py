"""python library_leaks.py NAME REQUESTS: one call a request into a library that once leaked."""

import contextlib
import io
import random
import string
import sys

import leakblame


def numpy_eye():
    import numpy

    return lambda number: numpy.eye(8)  # planted: eye


def ujson_dump():
    import ujson

    class Broken:
        def write(self, text):
            raise OSError

    values = ["x" * 20_000]
    return lambda number: ujson.dump(values, Broken() if number % 4 == 0 else io.StringIO())


def tokenizers_cache():
    import tokenizers

    vocabulary = {letter: at for at, letter in enumerate(string.ascii_lowercase)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    return lambda number: tokenizer.encode("".join(random.choices(string.ascii_lowercase, k=320)))


def tokenizers_words():
    import tokenizers

    vocabulary = {letter: at for at, letter in enumerate(string.ascii_lowercase)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    if "fixed" in sys.argv:
        tokenizer.model._resize_cache(0)
    return lambda number: tokenizer.encode("".join(random.choices(string.ascii_lowercase, k=200)))


random.seed(1)
call = globals()[sys.argv[1]]()
for number in range(int(sys.argv[2])):
    with contextlib.suppress(OSError), leakblame.request(f"req-{number}", "call"):
        call(number)
