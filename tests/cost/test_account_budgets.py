from datetime import datetime

import pytest
from pydantic import ValidationError

from slurmhelper.config.cost import Cost
from slurmhelper.cost.account_budgets import Stop, assess, descendants
from slurmhelper.cost.budget import alarms


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def test_sub_accounts_count_against_a_budget_and_stop_with_it():
    limits = {"Science": {"monthly_budget": 100}, "physics": {"daily_budget": 10}}
    cost = Cost(accounts=limits, time_zone="Europe/Berlin")
    parents = {"science": "root", "physics": "science", "optics": "physics", "art": "root"}
    below = descendants(parents, cost.accounts)
    charged = {
        "optics": {"2027-03-27": 10},
        "science": {"2027-03-02": 70},
        "art": {"2027-03-27": 500},
    }
    now = at("2027-03-27T12:00Z")

    found = assess(cost, charged, below, now)
    assert [(each.account, each.spent) for each in found.standings] == [
        ("science", 80),
        ("physics", 10),
    ]
    assert [(type, each.account) for type, each in alarms(found.standings).values()] == [
        ("budget_warning", "science"),
        ("budget_warning", "physics"),
        ("budget_exceeded", "physics"),
    ]
    daily = Stop("the daily budget of the account physics is used up", at("2027-03-28T00:00+01:00"))
    assert found.stops == {"physics": daily, "optics": daily}
    assert not assess(cost, charged, below, daily.until).stops

    charged["physics"] = {"2027-03-01": 20}
    stops = assess(cost, charged, below, now).stops
    assert stops.keys() == {"science", "physics", "optics"}
    assert {each.until for each in stops.values()} == {at("2027-04-01T00:00+02:00")}


def test_a_loop_among_accounts_ends():
    assert descendants({"a": "b", "b": "a", "c": "a"}, ["a", "x"]) == {"a": ("b", "c")}


@pytest.mark.parametrize(
    ("accounts", "said"),
    [
        ({"a,b": {"daily_budget": 1}}, "the name of one account"),
        ({"a\nb": {"daily_budget": 1}}, "the name of one account"),
        ({"a": {"daily_budget": 1}, "A": {"daily_budget": 2}}, "has budgets already"),
        ({"a": None}, "expected a monthly_budget or a daily_budget"),
        ({"a": {"monthly": 1}}, "did you mean monthly_budget"),
    ],
)
def test_a_wrong_account_is_named(accounts, said):
    with pytest.raises(ValidationError, match=said):
        Cost(accounts=accounts)
