"""Python runs this at start, so the daemons and commands that a test starts are guarded too."""

import os

if os.environ.get("NETWORK_GUARD_LOG"):
    import network_guard

    network_guard.install()
