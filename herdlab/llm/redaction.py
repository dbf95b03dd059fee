"""Removing API keys from messages and run files. Providers and litellm quote them in errors."""

import os
import re
from urllib.parse import unquote, urlsplit

from herdlab.core.formatting import to_single_line
from herdlab.llm.settings import STANDARD_URL_PATH

REDACTED = "[hidden]"

_SECRET_VARIABLE = re.compile(r"(KEY|KEY_ID|TOKEN|SECRET|PASSWORD|CREDENTIALS)$", re.IGNORECASE)
_URL = re.compile(r"(https?://)(?:[^\s/@]*@)?([^\s/?#'\"]*)[^\s'\"]*")
_KEY_PATTERN = re.compile(r"\b(?:sk-|AIza|gsk_|hf_|xai-|Bearer )[\w*.\-]{6,}")


class Redactor:
    """Redacts the secrets in this process's environment and in one server's `address`."""

    def __init__(self, address: str | None) -> None:
        values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
        if address:
            parts = urlsplit(address)
            values += [parts.username or "", parts.password or ""]
            values += [pair.rpartition("=")[2] for pair in parts.query.split("&")]
            if not STANDARD_URL_PATH.fullmatch(parts.path):
                values += parts.path.split("/")
        keys = {key.strip() for value in values for key in (value, unquote(value))}
        # A shorter value is a placeholder such as "none", and redacting it would corrupt replies.
        self._keys = sorted((key for key in keys if len(key) >= 8), key=len, reverse=True)

    def redact_keys(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, REDACTED)
        return text

    def redact_error(self, message: str) -> str:
        """Return `message` on one line, without keys, key-like strings, URL logins or URL paths."""
        message = _URL.sub(r"\1\2", self.redact_keys(message)[:2000])
        return to_single_line(_KEY_PATTERN.sub(REDACTED, message), 200)
