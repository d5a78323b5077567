from dataclasses import replace
from datetime import datetime

import pytest
from pydantic import ValidationError

from slurmhelper.config.cost import Cost
from slurmhelper.cost.account_budgets import Stop, assess, descendants
from slurmhelper.cost.budget import alarms
from slurmhelper.cost.deferral import AccountJob, Partition, updates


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


NOW, STOP = 1000, Stop("used up", 5000)
OURS = ("n0", "n1")
PARTITIONS = {
    "ours": Partition(OURS, False),
    "own": Partition((), True),
    "both": Partition(OURS, True),
}
JOB = AccountJob(True, "physics", "ours", begin_time=900)


def updated(job, stop):
    for key in updates(job, stop, PARTITIONS, {4000, 5000}, NOW):
        name, value = key.split("=")
        if name == "ExcNodeList":
            job = replace(job, excluded=value)
        else:
            job = replace(job, begin_time=int(value[3:] or 0) + NOW * value.startswith("now"))
    assert not updates(job, stop, PARTITIONS, {4000, 5000}, NOW)
    return job


@pytest.mark.parametrize(
    ("asked", "begin_time", "excluded", "given_back_at"),
    [
        ({}, 5007, "", NOW),
        ({"begin_time": 4007}, 5007, "", NOW),  # deferred by another budget
        ({"begin_time": 1030}, 5008, "", 1060),  # never earlier than its user wanted
        ({"begin_time": 2000}, 2000, "", 2000),
        ({"partitions": "own"}, 900, "", 900),
        ({"partitions": "own", "begin_time": 5007}, NOW, "", NOW),
        ({"partitions": "own,ours", "begin_time": 5007}, NOW, "n0,n0,n0,n1", NOW),
        ({"partitions": "both", "excluded": "n0,x[1,3]"}, 900, "n0,x[1,3],n0,n0,n0,n1", 900),
        ({"partitions": "both", "excluded": "n0"}, 900, "n0,n0,n0,n0,n1", 900),
        ({"partitions": "both", "excluded": "n[0-1]"}, 900, "n[0-1]", 900),
        ({"partitions": "both", "required": "n1"}, 5007, "", NOW),
        ({"partitions": "both", "steered": True}, 5007, "", NOW),
    ],
)
def test_a_job_is_kept_off_our_nodes_and_given_back(asked, begin_time, excluded, given_back_at):
    job = replace(JOB, **asked)
    stopped = updated(job, STOP)
    assert (stopped.begin_time, stopped.excluded) == (begin_time, excluded)
    assert updated(stopped, None) == replace(job, begin_time=given_back_at)
