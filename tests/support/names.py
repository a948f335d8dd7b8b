"""This module has names that would be markup, code or control characters in one format or
another."""

from tests.support.models import detector

MARKUP = '</script><img src=x onerror="alert(1)"><!--'
AWKWARD = f"=1+1,{MARKUP}]]>&amp;|```*/ ??/\\ %s {{0}} [a](b) \x1b[2J\n\r\0\u202e\uffff\U0001f9e0é"
FILE_NAME = "=<b>*a*|`b`&amp;[c](d) \x1b'\"é.tflite"


def awkward_model(**changes):
    return detector(prefix=AWKWARD, **changes)
