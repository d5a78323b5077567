"""An event loop whose time jumps to its next timer."""

import asyncio


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._selector, self._now = self, 0.0

    def time(self):
        return self._now

    def run_in_executor(self, _, work, *arguments):
        """A real thread would finish at a different simulated time in each run."""

        async def at_once():
            return work(*arguments)

        return self.create_task(at_once())

    def select(self, timeout):
        assert timeout is not None, "every task waits for another"
        self._now += timeout
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
