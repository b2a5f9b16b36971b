"""Turns a run's options into its launchers. Those of a cluster are imported only when one is asked for."""

from msgspec import structs

from fastmr.launch.base import HostSettings, Launcher
from fastmr.launch.local import LocalLauncher
from fastmr.options import Options


def launchers(options: Options) -> list[Launcher]:
    """The launchers, to be started in this order: the local one forks, which it must do before there are threads.

    With a hosts file or Ray, this machine works only if it is named there or `workers` is given.
    """
    local = HostSettings("localhost", options.workers)
    works_here = bool(options.workers) or (options.workers is None and not (options.hosts or options.ray))
    others: list[Launcher] = []
    alone = True
    if options.hosts:
        from fastmr.launch.hostsfile import read_hosts
        from fastmr.launch.remote import expand
        from fastmr.launch.ssh import SshLauncher

        hosts = read_hosts(options.hosts)
        if own := next((host.settings() for host in hosts if host.is_local), None):
            local = structs.replace(own, slots=options.workers or own.slots, scratch=expand(own.scratch))
            works_here = options.workers != 0 or all(host.is_local for host in hosts)
        if remote := [host for host in hosts if not host.is_local]:
            others.append(SshLauncher(remote, options.host_timeout))
            alone = False
    if options.listen:
        from fastmr.launch.listen import Listener, parse_address, shared_secret

        secret = shared_secret("--listen")
        others.append(listener := Listener(parse_address(options.listen, "listen"), secret, options.encrypt))
        alone = alone and listener.loopback
    if options.ray:
        from fastmr.launch.ray import RayLauncher

        others.append(RayLauncher(options.ray, options.memory, options.encrypt, 60 * options.host_timeout))
        alone = False
    if not works_here:
        return others
    if alone and not local.address:
        local = structs.replace(local, address="127.0.0.1")
    return [LocalLauncher(local, fork=bool(options.command)), *others]
