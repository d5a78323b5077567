"""What the test platforms share: settings from a real file, and switches for their faults."""

import asyncio
import contextlib

import yaml

from slurmhelper.providers.conformance import Platform
from slurmhelper.providers.registry import load_settings, open_providers
from tests.harness.cluster import CPU, dynamic


class Configured(Platform):
    shape = dynamic(CPU, 8)

    def __init__(self, folder):
        self.folder = folder
        self.refusal = self.room = None
        self.loses_replies = self.fails_listings = False
        self.hosts = None  # where its machines run real slurmds, in an end-to-end test
        self._opened = []

    def options(self, cluster="ours"):
        raise NotImplementedError

    def nodeset(self, cluster):
        return self.shape

    def config(self, cluster="ours", nodeset=None, **options):
        content = {
            "cluster": cluster,
            "state_dir": str(self.folder / cluster),
            "providers": {"it": self.options(cluster) | options},
            "nodesets": {"work": self.nodeset(cluster) | (nodeset or {})},
        }
        (self.folder / cluster).mkdir(exist_ok=True)
        path = self.folder / f"{cluster}.yaml"
        path.write_text(yaml.safe_dump(content))
        return path

    def provider(self, cluster="ours", nodeset=None, installation="0123456789abcdef", **options):
        settings = load_settings(self.config(cluster, nodeset, **options))
        made = open_providers(settings, installation)["it"]
        self._opened.append(made)
        return made

    async def close(self):
        await asyncio.gather(*(each.close() for each in self._opened))

    @contextlib.contextmanager
    def meanwhile(self, **switches):
        before = {name: getattr(self, name) for name in switches}
        vars(self).update(switches)
        try:
            yield
        finally:
            vars(self).update(before)

    def refusing(self, kind):
        return self.meanwhile(refusal=kind)

    def short_of_room(self):
        return self.meanwhile(room=1)

    def losing_replies(self):
        return self.meanwhile(loses_replies=True)

    def failing_listings(self):
        return self.meanwhile(fails_listings=True)
