"""Several hosts on one machine. Each is a process that holds a network, host name and mount
namespace, so nothing outlives the test. A switch joins them, and there is no route out."""

import contextlib
import os
import pathlib
import shlex
import signal
import subprocess

from harness import run

UNSHARE = ["unshare", "--net", "--uts", "--mount"]


def may_unshare():
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


class Host:
    def __init__(self, name, address):
        self.name, self.address = name, address
        hold = f"hostname {name} && ip link set lo up && echo && read -r _"
        self.holder = subprocess.Popen(
            [*UNSHARE, "sh", "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.holder.stdout.readline()
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--net", "--uts", "--mount"]
        self.on = [*self.enter, "env", "--chdir", os.getcwd()]

    def sh(self, line):
        return run([*self.on, "sh", "-ec", line]).stdout

    def cut_off(self, *others):
        """Drops all packets to and from the other hosts, without a sign."""
        peers = ",".join(other.address for other in others)
        rules = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; ip {end} {{{peers}}} drop; }};"
            for hook, end in [("input", "saddr"), ("output", "daddr")]
        )
        run([*self.on, "nft", f"table ip cut {{ {rules} }}"])

    def reconnect(self):
        self.sh("nft delete table ip cut")

    def listening(self):
        """The TCP addresses on which paramux listens here."""
        lines = self.sh("ss -Hltnp").splitlines()
        return {line.split()[3] for line in lines if "paramux" in line}


class Network:
    def __init__(self, count):
        self.switch = Host("switch", None)
        self.hosts = [Host(f"host{n}", f"10.77.0.{n}") for n in range(1, count + 1)]
        self.add_subnet("eth0", "10.77.0")
        cases = "".join(
            f'{host.name}|{host.address}) shift; exec {shlex.join(host.enter)} sh -c "$*";;\n'
            for host in self.hosts
        )
        agent = pathlib.Path("agent").resolve()
        agent.write_text(f'#!/bin/sh\ncase $1 in\n{cases}esac\necho "no host $1" >&2; exit 255\n')
        agent.chmod(0o755)
        # Runs a command on the first host, with the agent in the place of ssh.
        names = ["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"]  # Open MPI 4's and 5's
        self.on = [*self.hosts[0].on, *(f"{name}={agent}" for name in names)]

    def add_subnet(self, device, prefix):
        self.switch.sh(f"ip link add {device} type bridge; ip link set {device} up")
        for number, host in enumerate(self.hosts, 1):
            port = f"{device}-{number}"
            self.switch.sh(
                f"ip link add {port} type veth peer name {device} netns {host.holder.pid};"
                f"ip link set {port} master {device} up"
            )
            host.sh(f"ip address add {prefix}.{number}/24 dev {device}; ip link set {device} up")

    def shape(self, rate, queue="20ms"):
        """Limits each host's link, in both directions."""
        limit = f"root tbf rate {rate} burst 256kb latency {queue}"
        for number, host in enumerate(self.hosts, 1):
            host.sh(f"tc qdisc add dev eth0 {limit}")
            self.switch.sh(f"tc qdisc add dev eth0-{number} {limit}")

    def processes(self):
        """All that run on the hosts, but for those that hold them."""
        holders = {host.holder.pid for host in self.hosts}
        spaces = {os.readlink(f"/proc/{pid}/ns/net") for pid in holders}
        found = []
        for link in pathlib.Path("/proc").glob("[0-9]*/ns/net"):
            try:
                if os.readlink(link) in spaces:
                    found.append(int(link.parts[2]))
            except OSError:
                continue
        return [pid for pid in found if pid not in holders]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for host in [*self.hosts, self.switch]:
            host.holder.communicate()
