"""Hides secrets in what is shown, since reports get shared."""

from __future__ import annotations

import re

# Spark's own default for spark.redaction.regex, and a password inside an address.
_SECRET_WORDS = r"secret|password|token|access[._]?key|account[.]key|credential"
_SECRET_KEY = re.compile(_SECRET_WORDS, re.IGNORECASE)
_USER_INFO = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_SECRET_NAME = rf"""(?:(?:{_SECRET_WORDS}|api[._-]?key|signature)[\w.-]*|\bsig)['"]?\s*[=:]|\bbearer\b"""
_SECRET_PAIR = re.compile(rf"""((?:{_SECRET_NAME})\s*)('[^']*'|"[^"]*"|[^\s&]+)""", re.IGNORECASE)


def hidden(key: str, value: str) -> str:
    """A setting's value."""
    return "***" if _SECRET_KEY.search(key) else _USER_INFO.sub("***", value)


def hidden_in_settings(paste: str) -> str:
    setting = r"(spark\.[^\s=]+)([= ])(.*?)(?='?(?: --conf |\n|$))"
    return re.sub(setting, lambda found: found[1] + found[2] + hidden(found[1], found[3]), paste)


def hidden_in_text(text: str) -> str:
    """For an error's message, which may quote an address or a setting."""
    return _SECRET_PAIR.sub(r"\1***", _USER_INFO.sub("***", text))
