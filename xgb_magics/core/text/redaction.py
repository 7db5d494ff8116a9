"""Hides secrets in what is shown, since reports get shared."""

from __future__ import annotations

import re

# Spark's own default for spark.redaction.regex, and the names that cloud stores and JDBC drivers use.
_SECRET_WORDS = (
    r"secret|password|passwd|passphrase|token|credential|signature|(?:access|account|api|private|encryption)[._-]?key"
    r"|(?<![a-z])(?:sas|sig|pwd)(?![a-z])"
)
_SECRET = re.compile(_SECRET_WORDS, re.IGNORECASE)
# A password may hold a slash, which a port is followed by. In Azure's addresses, a lone name is the container.
_USER_INFO = re.compile(
    r"(?<=://)(?:[^/@\s:]*:(?!\d+/)[^@\s]+|(?<!abfs://)(?<!abfss://)(?<!wasb://)(?<!wasbs://)[^/@\s]+)(?=@)"
)
_SECRET_NAME = rf"""(?:{_SECRET_WORDS})[\w.-]{{0,200}}['"]?\s*[=:]|\bbearer\b"""
_SECRET_PAIR = re.compile(rf"""((?:{_SECRET_NAME})\s*)('[^']*'|"[^"]*"|[^\s&]+)""", re.IGNORECASE)
_SECRET_OPTION = re.compile(rf"""((?:{_SECRET_WORDS})[\w.-]{{0,200}}=)[^\s&']+""", re.IGNORECASE)


def hidden(key: str, value: str) -> str:
    """A setting's value, redacted. As in Spark, all of it is hidden if the key or the value names a secret."""
    return "***" if _SECRET.search(key) or _SECRET.search(value) else _USER_INFO.sub("***", value)


def hidden_in_settings(paste: str) -> str:
    setting = r"(spark\.[^\s=]+)([= ])(.*?)(?='?(?: --conf |\n|$))"
    return hidden_in_text(re.sub(setting, lambda found: found[1] + found[2] + hidden(found[1], found[3]), paste))


def hidden_in_text(text: str) -> str:
    """Redacts text from outside this package, which may quote an address, a setting or a header."""
    return _SECRET_PAIR.sub(r"\1***", _USER_INFO.sub("***", text))


def hidden_in_message(text: str) -> str:
    """Redacts our own messages. A column may be called "token", so only addresses and ``key=value`` are hidden."""
    return _SECRET_OPTION.sub(r"\1***", _USER_INFO.sub("***", text))
