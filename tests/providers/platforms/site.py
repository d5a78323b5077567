"""The platform behind site_program.py."""

import contextlib
import json
import sys
from pathlib import Path

from tests.providers.platforms.base import Configured


class Site(Configured):
    def __init__(self, folder):
        super().__init__(folder)
        (folder / "machines.json").write_text("{}")
        self.set_mood()

    def options(self, cluster="ours"):
        program = str(Path(__file__).with_name("site_program.py"))
        argv = [sys.executable, "-P", program, str(self.folder)]
        actions = ("create", "delete", "list", "stop", "start")
        return {"type": "command"} | {action: [*argv] for action in actions}

    def machines(self):
        return json.loads((self.folder / "machines.json").read_text())

    def count(self):
        return len(self.machines())

    def set_mood(self, **mood):
        (draft := self.folder / "mood.new").write_text(json.dumps(mood))
        draft.replace(self.folder / "mood.json")

    @contextlib.contextmanager
    def meanwhile(self, **mood):
        self.set_mood(**mood)
        try:
            yield
        finally:
            self.set_mood()

    def losing_replies(self):
        return self.meanwhile(failing=["create"])

    def failing_listings(self):
        return self.meanwhile(failing=["list"])
