"""Records the packets on a test host's own interface."""

from support.cluster import finish


class Capture:
    def __init__(self, host):
        self._host = host
        options = ["-i", "eth0", "-Z", "root", "-n", "--immediate-mode", "-B", 262_144]
        self._process = host.start("tcpdump", *options, "-w", host.cluster.disk / "packets", "not port 22")
        assert "listening on eth0" in (said := self._process.stderr.readline()), said

    def stop(self):
        """Every packet that was sent or received outside ssh, end to end."""
        self._host.processes("tcpdump")[-1].terminate()
        assert "\n0 packets dropped by kernel" in finish(self._process).stderr
        return (self._host.files / "packets").read_bytes()
