"""The `mqtt` and `metrics` sections."""

import re
from ipaddress import ip_address
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from slurmhelper.config.document import Section, complaint
from slurmhelper.config.values import FilePath, shown


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.removesuffix(".") == "localhost"


class Mqtt(Section):
    url: str
    topic_prefix: str = "slurmhelper"
    username: str | None = None
    password_file: FilePath | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    password_in_clear: bool = False  # It may go to another host without TLS.
    # Under 3.1.1 a broker cannot say that it has refused a message.
    protocol: Annotated[
        Literal["5", "3.1.1"], BeforeValidator(lambda v: str(v).removesuffix(".0"))
    ] = "5"
    # Messages a second. A broker drops what a subscriber is too far behind to take.
    max_rate: int = Field(default=250, ge=1)
    replay: int = Field(default=0, ge=0)  # This many events are sent again at every connection.

    @property
    def secure(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def password_exposure(self) -> tuple[str, str] | None:
        """Why the password must not be sent, and the remedy."""
        host = urlsplit(self.url).hostname or ""
        if not self.password_file or self.secure or self.password_in_clear or _is_loopback(host):
            return None
        fix = "use mqtts://, or set mqtt.password_in_clear if nobody can listen on the way"
        return f"mqtt.password_file: the password would travel to {host} unencrypted", fix

    @field_validator("url")
    @classmethod
    def _broker_url(cls, url: str) -> str:
        if "@" in url:
            raise ValueError(
                "expected a URL without a user name or password: use username and password_file"
            )
        expected = f"expected mqtt://HOST[:PORT] or mqtts://HOST[:PORT], not {shown(url)}"
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna"), parts.port
        except ValueError:
            raise ValueError(expected) from None
        rest = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme not in ("mqtt", "mqtts") or not host or port == 0 or rest:
            raise ValueError(expected)
        return url

    @field_validator("topic_prefix")
    @classmethod
    def _topic_levels(cls, prefix: str) -> str:
        prefix = prefix.removesuffix("/")
        if len(prefix) > 200 or not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", prefix, re.ASCII):
            raise ValueError(
                f"expected topic levels of letters, digits, -, _ or ., not {shown(prefix)}"
            )
        return prefix

    @model_validator(mode="after")
    def _consistent(self) -> "Mqtt":
        for key in ("ca_file", "cert_file", "key_file"):
            if getattr(self, key) and not self.secure:
                raise complaint((key,), "expected a url that begins with mqtts:// for this key")
        if self.key_file and not self.cert_file:
            raise complaint(("key_file",), "expected a cert_file with it")
        if self.password_file and not self.username:
            raise complaint(("password_file",), "expected a username with it")
        return self


class Metrics(Section):
    port: int = Field(ge=1, le=65_535)
    address: str = "127.0.0.1"
    token_file: FilePath | None = None  # A scraper that has its text also gets the amounts.

    @field_validator("address")
    @classmethod
    def _numeric(cls, address: str) -> str:
        try:
            return str(ip_address("127.0.0.1" if address.lower() == "localhost" else address))
        except ValueError:
            raise ValueError(
                f"expected an IP address such as 127.0.0.1, with no port, not {shown(address)}"
            ) from None
