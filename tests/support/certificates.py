"""A certificate authority for one test, made with the `openssl` command."""

import subprocess
import time

_CONFIG = """
[ca]
default_ca = test
[test]
database = issued
new_certs_dir = .
rand_serial = yes
default_md = sha256
default_days = 7
copy_extensions = copy
policy = policy
[policy]
commonName = supplied
"""


class Authority:
    """Its certificates are valid from yesterday on, so that a clock may be set back."""

    def __init__(self, folder):
        self.certificate = folder / "ca.crt"
        self._folder = folder
        folder.mkdir()
        (folder / "config").write_text(_CONFIG)
        (folder / "issued").touch()
        self._make("ca", "basicConstraints=critical,CA:TRUE", "-selfsign")

    def issue(self, name, address):
        """The files of a new certificate for an IP address, and of its key."""
        self._make(name, f"subjectAltName=IP:{address}", "-cert ca.crt")
        return self._folder / f"{name}.crt", self._folder / f"{name}.key"

    def _make(self, name, extension, signer):
        yesterday = time.strftime("%y%m%d%H%M%SZ", time.gmtime(time.time() - 86400))
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout {name}.key"
        signing = f"-config config {signer} -keyfile ca.key -startdate {yesterday}"
        for command in (
            f"req -new {key} -subj /CN={name} -addext {extension} -out request",
            f"ca -batch -notext {signing} -in request -out {name}.crt",
        ):
            done = subprocess.run(
                ["openssl", *command.split()], cwd=self._folder, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
