"""A nodeset's `price`, and the `cost` section."""

from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from slurmhelper.config.document import Section
from slurmhelper.config.values import Amount, shown


class Price(Section):
    """For one node and one hour."""

    compute: Amount
    disks: Amount = 0  # and addresses: whatever a stopped instance still costs


class Cost(Section):
    currency: str = "USD"
    time_zone: str = "UTC"
    daily_budget: Amount | None = Field(default=None, gt=0)
    monthly_budget: Amount | None = Field(default=None, gt=0)

    @property
    def zone(self) -> tzinfo:
        return _zone(self.time_zone)

    @property
    def budgets(self) -> dict[str, float]:
        limits = {"monthly": self.monthly_budget, "daily": self.daily_budget}
        return {period: limit for period, limit in limits.items() if limit}

    @field_validator("currency")
    @classmethod
    def _short_label(cls, currency: str) -> str:
        if not 0 < len(currency) <= 20 or not currency.isprintable():
            raise ValueError(f"expected a short label such as EUR, not {shown(currency)}")
        return currency

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            _zone(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f"expected a time zone such as Europe/Berlin, not {shown(name)}"
            ) from None
        return name


def _zone(name: str) -> tzinfo:
    return UTC if name.upper() == "UTC" else ZoneInfo(name)  # UTC needs no zone database.
