"""Compile proto/ into Python modules and type stubs under the folder given."""

import subprocess
import sys
import sysconfig
from pathlib import Path

PROTO = Path(__file__).resolve().parent.parent / "proto"


def generate(target: Path) -> None:
    scripts = Path(sysconfig.get_path("scripts"))
    sources = sorted(str(path.relative_to(PROTO)) for path in PROTO.rglob("*.proto"))
    plugins = [f"--plugin={scripts / f'protoc-gen-{name}'}" for name in ("mypy", "mypy_grpc")]
    outputs = [f"--{name}_out={target}" for name in ("python", "grpc_python")]
    outputs += [f"--{name}_out=quiet:{target}" for name in ("mypy", "mypy_grpc")]
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *plugins, *outputs]
    subprocess.run([*command, *sources], check=True)
    for path in target.glob("podyard/*/*_pb2_grpc.py*"):
        if "_service_" not in path.name:
            path.unlink()


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
