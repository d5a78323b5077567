import subprocess

import pytest


@pytest.fixture
def background():
    """Starts programs that end with the test."""
    started = []

    def start(*argv, **options):
        started.append(process := subprocess.Popen(list(map(str, argv)), text=True, **options))
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
