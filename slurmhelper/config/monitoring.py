"""The `mqtt` and `metrics` sections."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from slurmhelper.config.document import Section, complaint
from slurmhelper.config.values import FilePath, shown


class Mqtt(Section):
    url: str
    topic_prefix: str = "slurmhelper"
    username: str | None = None
    password_file: FilePath | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    # A broker that crashes can lose what it has acknowledged. This many events are sent again.
    replay: int = Field(default=0, ge=0)

    @property
    def secure(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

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

    @field_validator("address")
    @classmethod
    def _numeric(cls, address: str) -> str:
        try:
            return str(ip_address("127.0.0.1" if address.lower() == "localhost" else address))
        except ValueError:
            raise ValueError(
                f"expected an IP address such as 127.0.0.1, with no port, not {shown(address)}"
            ) from None
