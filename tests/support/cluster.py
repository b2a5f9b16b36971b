"""Several machines on one kernel, each with an sshd.

A machine has its own network, process, host-name and mount namespaces, and sshd is its first process, so killing that
one process is the machine's death. All hang on one bridge inside the driver's namespace, and none has a route out.
`Cluster.disk` is the same path on every machine, with a different folder mounted on it: that is the private disk,
which holds the home and temporary folders. Every other path is shared.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NETWORK = "10.77.0"

# Runs as the machine's first process. $1 is the machine's folder, $2 the mount point of its disk, $3 its name.
BOOT = """
set -e
for file in "$1"/etc/*; do mount --bind "$file" "/etc/${file##*/}"; done
mount --bind "$1/disk" "$2"
mount -t tmpfs run /run
mkdir /run/sshd
echo "$3" > /proc/sys/kernel/hostname
ip link set lo up
exec "$(command -v sshd)" -D -e -f "$1/sshd_config"
"""


def missing():
    """Why no cluster can be made here, or None."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need root on Linux"
    absent = [tool for tool in ("sshd", "ssh", "ip", "nft", "nsenter", "setpriv") if not shutil.which(tool, path=PATH)]
    return f"needs {', '.join(absent)}" if absent else None


def wait_for(condition, what, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


class Machine:
    """One machine. `files` is its private disk as seen from outside."""

    def __init__(self, cluster, name, number):
        self.cluster, self.name, self.address = cluster, name, f"{NETWORK}.{number}"
        self.folder = cluster.root / name
        self.files = self.folder / "disk"
        self.environment = {"PATH": cluster.path, "HOME": f"{cluster.disk}/home", "TMPDIR": f"{cluster.disk}/tmp"}
        self._started = []
        for folder in (self.folder / "etc", self.files / "home/.ssh", self.files / "tmp"):
            folder.mkdir(parents=True)
        self._configure()
        self._boot()

    def _configure(self):
        cluster, home = self.cluster, self.environment["HOME"]
        names = [f"{NETWORK}.1 driver", *(f"{NETWORK}.{10 + n} h{n}" for n in range(1, 10))]
        public_key = (cluster.root / "key.pub").read_text()
        texts = {
            "etc/passwd": f"root:*:0:0::{home}:/bin/bash\nsshd:*:100:65534::/run/sshd:/usr/sbin/nologin\n",
            "etc/shadow": "",
            "etc/hosts": "\n".join(["127.0.0.1 localhost", *names, ""]),
            "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "etc/resolv.conf": "nameserver 127.0.0.1\n",
            "sshd_config": f"HostKey {cluster.root}/key\nAuthorizedKeysFile {cluster.root}/key.pub\nStrictModes no\n"
            f"UsePAM no\nPidFile none\nKexAlgorithms curve25519-sha256\nSetEnv TMPDIR={cluster.disk}/tmp\n",
            "disk/home/.ssh/config": f"IdentityFile {cluster.root}/key\n",
            "disk/home/.ssh/known_hosts": f"driver,h?,{NETWORK}.* {public_key}",
        }
        for name, text in texts.items():
            if not name.startswith("etc/") or Path("/", name).exists():
                (self.folder / name).write_text(text)

    def _boot(self):
        log = self.folder / "sshd.log"
        namespaces = ["--net", "--mount", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        boot = ["sh", "-c", BOOT, "boot", self.folder, self.cluster.disk, self.name]
        with log.open("wb") as sink:
            self._holder = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces, *boot],
                env={"PATH": self.cluster.path},
                stderr=sink,
            )
        wait_for(lambda: "listening" in log.read_text() or self._holder.poll() is not None, f"sshd on {self.name}")
        assert self._holder.poll() is None, log.read_text()
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def configure_network(self, *commands):
        subprocess.run(
            ["nsenter", f"--target={self.pid}", "--net", "ip", "-batch", "-"],
            input="\n".join(commands).encode(),
            env={"PATH": PATH},
            check=True,
        )

    def start(self, *command, env=None, cwd=None, **settings):
        """Start a command here. The process returned is nsenter, which ends as the command does."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", "env", "-C"]
        process = subprocess.Popen(
            [*enter, cwd or self.cluster.shared, *map(str, command)],
            env=self.environment | (env or {}),
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            | settings,
        )
        self._started.append(process)
        return process

    def run(self, *command, status=0, **settings):
        """Run a command here, assert its exit status, and return the finished process."""
        return finish(self.start(*command, **settings), status)

    def strip(self, *programs, hide=()):
        """Hide the driver's environment, and leave logins only sh, tar and these programs. `run` still has all."""
        (few := self.folder / "bin").mkdir()
        for name in ("sh", "tar", *programs):
            shutil.copy(shutil.which(name, path="/usr/bin"), few)
        passwd = self.folder / "etc/passwd"
        passwd.write_text(passwd.read_text().replace("/bin/bash", "/bin/sh"))
        hidden = {sys.prefix, sys.base_prefix, *find_spec("fastmr").submodule_search_locations, *map(str, hide)}
        hidden |= {"/usr/local/bin", *map(str, () if "python3" in programs else Path("/usr/lib").glob("python3*"))}
        script = (
            'mkdir /run/bin; mount --bind /usr/bin /run/bin; PATH=/run/bin; mount --bind "$0" /usr/bin; '
            'for folder; do [ ! -d "$folder" ] || mount -t tmpfs hidden "$folder"; done'
        )
        self.run("sh", "-ec", script, few, *(hidden - {"/usr"}))
        self.environment["PATH"] = f"/run/bin:{self.cluster.path}"

    def processes(self, word=""):
        """The live processes here whose command line holds `word`, oldest first."""
        namespace = os.readlink(f"/proc/{self.pid}/ns/pid")
        found = []
        for process in psutil.process_iter():
            try:
                if os.readlink(f"/proc/{process.pid}/ns/pid") == namespace and word in " ".join(process.cmdline()):
                    found.append((process.create_time(), process.pid, process))
            except (OSError, psutil.Error):
                continue
        return [process for *_, process in sorted(found)]

    def received(self):
        """The bytes that have arrived for this machine, not counting what its bridge passes on."""
        return self._traffic()[0]

    def sent(self):
        return self._traffic()[8]

    def _traffic(self):
        line = next(line for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines() if "eth0:" in line)
        return [int(figure) for figure in line.partition(":")[2].split()]

    def cached(self, kind="entries"):
        """The names in a folder of fastmr's cache, without their digests."""
        return sorted(path.name.partition("-")[0] for path in self.files.glob(f"home/.cache/fastmr/v1/{kind}/*"))

    def leftovers(self):
        """What fastmr has left in the temporary folder."""
        return list((self.files / "tmp").glob("fastmr*"))

    def cut_off(self, *others):
        """Drop every packet from and to these machines, or all of them, as a pulled cable does."""
        addresses = "{" + ", ".join(other.address for other in others) + "}" if others else f"{NETWORK}.0/24"
        rules = [
            f"chain {hook} {{ type filter hook {hook} priority 0; {device} eth0 ip {end} {addresses} drop; }};"
            for hook, device, end in (("input", "iifname", "saddr"), ("output", "oifname", "daddr"))
        ]
        self.run("nft", f"table ip cut {{ {' '.join(rules)} }}")

    def reconnect(self):
        self.run("nft", "delete table ip cut")

    def kill(self):
        """End every process here at once, and lose the disk."""
        self.power_off()
        shutil.rmtree(self.files)

    def power_off(self):
        if self._holder.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
            for process in self._started:
                process.send_signal(signal.SIGCONT)  # nsenter stops when its command does, and must reap it.
            self._holder.wait()
        for process in self._started:
            with process:
                process.kill()


class Cluster:
    """A driver machine and the hosts h1, h2, ..., under the folder `root`. `openssh` holds another ssh and sshd."""

    def __init__(self, root, hosts=2, openssh=None):
        self.root = Path(root)
        self.path = f"{openssh}:{PATH}" if openssh else PATH
        self.disk, self.shared = self.root / "disk", self.root / "shared"
        self.disk.mkdir(parents=True)
        self.shared.mkdir()
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.root / "key"], check=True)
        self.driver = Machine(self, "driver", 1)
        self.driver.configure_network("link add name eth0 type bridge", *_up(self.driver))
        self.hosts = []
        for _ in range(hosts):
            self.add_host()

    def add_host(self):
        number = len(self.hosts) + 1
        host = Machine(self, f"h{number}", 10 + number)
        self.hosts.append(host)
        self.driver.configure_network(
            f"link add name port{number} type veth peer name eth0 netns {host.pid}",
            f"link set dev port{number} master eth0 up",
        )
        host.configure_network(*_up(host))
        return host

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for machine in (self.driver, *self.hosts):
            machine.power_off()


def _up(machine):
    # A bridge would otherwise take the hardware address of one of its ports, and change it when that host dies.
    hardware = f"02:00:00:00:00:{int(machine.address.rpartition('.')[2]):02x}"
    return f"address add {machine.address}/24 dev eth0", f"link set dev eth0 address {hardware} up"


def finish(process, status=0):
    """Wait for a process from `Machine.start`, and assert its exit status."""
    stdout, stderr = process.communicate(timeout=150)
    assert process.returncode == status, f"exit {process.returncode}:\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
