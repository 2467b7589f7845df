"""A Podman of a test's own, with one BusyBox image and no way to any registry."""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.agent.yard import Yard
from tests.support.postgres import missing

IMAGE = "box:1"

_APPLETS = "sh cat echo grep head id ln pwd setsid sleep stty tail touch"


class PodmanYard(Yard):
    def __init__(self, folder):
        for program in ("podman", "runc", "busybox"):
            shutil.which(program) or missing(program)
        if os.geteuid() != 0:
            missing("a Podman that runs as root")
        super().__init__(folder)
        # Podman syncs at every step, which takes seconds beside tests that keep the disk busy.
        shared_memory = not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC
        self._own = own = tempfile.mkdtemp("", "podman-", "/dev/shm" if shared_memory else folder)
        files = {
            "CONTAINERS_CONF": f"""
                [containers]
                default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
                [network]
                network_config_dir = "{own}/networks"
                [engine]
                cgroup_manager = "cgroupfs"
                events_logger = "none"
                lock_type = "file"
                runtime = "runc"
                tmp_dir = "{own}/tmp"
            """,
            "CONTAINERS_STORAGE_CONF": f"""
                [storage]
                driver = "vfs"
                graphroot = "{own}/graph"
                runroot = "{own}/run"
            """,
            "CONTAINERS_REGISTRIES_CONF": """
                [[registry]]
                location = "docker.io"
                blocked = true
            """,
        }
        for name, text in files.items():
            Path(own, name).write_text(text)
        self._settings = {name: f"{own}/{name}" for name in files} | {"PODYARD_RUNTIME": "podman"}

    @property
    def env(self):
        return super().env | self._settings

    def podman(self, *args):
        done = subprocess.run(["podman", *args], env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def import_image(self, name=IMAGE, *more_changes):
        archive = self.folder / "box.tar"
        with tarfile.open(archive, "w", dereference=True) as tar:
            tar.add(shutil.which("busybox"), "bin/busybox")
            for applet in _APPLETS.split():
                link = tarfile.TarInfo(f"bin/{applet}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                tar.addfile(link)
        changes = ('ENTRYPOINT ["echo", "entry"]', 'CMD ["default"]', "WORKDIR /bin", "ENV OWN=1")
        self.podman(
            "import", *(f"--change={each}" for each in changes + more_changes), archive, name
        )

    def containers(self, pod):
        label = f"--filter=label=podyard.pod=default/{pod}"
        return self.podman("ps", "--all", "--quiet", label).split()

    def close(self):
        # First, so that no supervisor makes another container meanwhile.
        super().close()
        self.podman("rm", "--all", "--force", "--time=0")
        shutil.rmtree(self._own, ignore_errors=True)
