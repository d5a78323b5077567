"""A network of the test's own: a bridge in a namespace that has no way out."""

import contextlib
import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

GATEWAY = "192.0.2.1"  # From a range that is kept for documentation.
_CLONE_NEWNET = 0x40000000


def _ip(pid, *commands):
    argv = ["nsenter", "--target", str(pid), "--net", "ip", "-batch", "-"]
    subprocess.run(argv, input="\n".join(commands), text=True, check=True)


class Network(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        # The namespace lasts as long as this process, which ends when its input does.
        argv = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.enter_context(holder).stdout.readline()
        self._pid = holder.pid
        self.enter = ("nsenter", "--target", str(holder.pid), "--net")
        self._thread = self.enter_context(ThreadPoolExecutor(1))
        _ip(
            self._pid,
            "link add bridge0 address 02:00:00:00:00:01 type bridge",
            f"address add {GATEWAY}/24 dev bridge0",
            "link set bridge0 up",
            "link set lo up",
        )

    def attach(self, machine, number):
        """Returns the address. Its MAC goes with it, as on a cloud."""
        port, address = f"port{machine.pid}", f"192.0.2.{number}"
        peer = f"eth0 address 02:00:00:00:00:{number:02x} netns {machine.pid}"
        _ip(
            self._pid,
            f"link add {port} type veth peer {peer}",
            f"link set {port} master bridge0 up",
        )
        _ip(machine.pid, f"address add {address}/24 dev eth0", "link set eth0 up")
        return address

    def tap(self, number):
        """Returns the name of a new port for a guest."""
        name = f"tap{number}"
        _ip(self._pid, f"tuntap add {name} mode tap", f"link set {name} master bridge0 up")
        return name

    def lasting(self, work, *arguments, **options):
        """Does the work in a thread that lasts as long as the network."""
        return self._thread.submit(work, *arguments, **options).result()

    def inside(self, work):
        """The sockets that `work` makes are the gateway's."""

        def enter():
            with open(f"/proc/{self._pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(os.strerror(ctypes.get_errno()))
            return work()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter).result()
