"""The `local` provider's conformance, with real slurmds in a lab that has no daemon."""

import contextlib

import pytest

from slurmhelper.providers.conformance import Conformance, Platform
from slurmhelper.providers.contract import FaultKind
from slurmhelper.providers.local import faults
from slurmhelper.providers.local.kept import Kept
from slurmhelper.providers.local.platform import root_of
from slurmhelper.providers.registry import load_settings, open_providers
from tests.harness.cluster import CPU, dynamic


class Local(Platform):
    def __init__(self, cluster):
        self._settings = load_settings(cluster.layout.config)
        self._root = root_of(self._settings, "here")

    def provider(self, cluster):
        """Both clusters keep their instances in one folder."""
        nodeset = {"ours": "work", "theirs": "other"}[cluster]
        nodesets = {nodeset: self._settings.nodesets[nodeset]}
        settings = self._settings.model_copy(update={"cluster": cluster, "nodesets": nodesets})
        vars(settings).pop("groups", None)  # It is cached.
        return open_providers(settings)["here"]

    def count(self):
        return sum(Kept(path).alive for path in self._root.glob("[!.]*"))

    def refusing(self, kind):
        return self._stockout("work-0", "work-1")

    def short_of_room(self):
        return self._stockout("work-1")

    def losing_replies(self):
        """There is no reply to lose, so the suite just ignores it."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def failing_listings(self):
        (self._root / "unreadable/machine.json").mkdir(parents=True)
        yield

    @contextlib.contextmanager
    def _stockout(self, *nodes):
        for node in nodes:
            faults.set_standing(self._root, faults.FaultName.STOCKOUT, node)
        yield
        for node in nodes:
            faults.clear_standing(self._root, node)


@pytest.fixture
def platform(lab, enter):
    cluster = lab(daemon=False, work=dynamic(CPU, 5), other=dynamic(CPU))
    enter(cluster)
    return Local(cluster)


class TestConformance(Conformance):
    faults = (FaultKind.NO_CAPACITY,)
