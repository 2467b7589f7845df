"""This machine's GPUs: which the agent may give out, their model, and their names for CUDA."""

import itertools
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence

log = logging.getLogger("podyard.agent")

_NVIDIA_SMI_SECONDS = 20
_DEVICE_NAME = re.compile(r"[0-9]+|(GPU|MIG)-\S+")
# "GPU 0: Tesla T4 (UUID: GPU-1a2b)", and under a divided one "  MIG 1g.5gb Device 0: (UUID: …)".
_LISTED = re.compile(r"(?:GPU ([0-9]+): (.*?)|\s+MIG .*?)(?:\s*\(UUID: (\S+)\))?\s*")
_LONGEST_LABEL = 63


def visible_devices() -> list[str] | None:
    """List the devices in the agent's own CUDA_VISIBLE_DEVICES, or return None if it is unset.

    As for CUDA, an entry such as -1 ends the list.
    """
    if (text := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    entries = (each.strip() for each in text.split(","))
    return list(dict.fromkeys(itertools.takewhile(_DEVICE_NAME.fullmatch, entries)))


def cuda_variables(devices: Sequence[int]) -> dict[str, str]:
    """Return the variables that confine a pod to its devices, given as the server counts them.

    Raises IndexError for a device that the agent lacks.
    """
    visible = visible_devices()
    names = [str(each) if visible is None else visible[each] for each in devices]
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(names)}
    if devices:
        # A number means the same device to every pod only if all count in one order.
        variables["CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    return variables


def find_models(env: Mapping[str, str]) -> list[str]:
    """The model of each GPU that the agent may give out, spelt as a label's value. Blocks."""
    whole: list[str] = []
    by_name: dict[str, str] = {}
    for match in filter(None, map(_LISTED.fullmatch, _listing(env).splitlines())):
        index, model, uuid = match.groups()
        if index is not None:
            label = re.sub(r"[^\w.-]+", "-", model, flags=re.ASCII)[:_LONGEST_LABEL].strip("-._")
            whole.append(label)
            by_name[index] = label
        if uuid and whole:
            by_name[uuid] = whole[-1]
    if (visible := visible_devices()) is None:
        return whole

    def model_of(name: str) -> str | None:
        if name.isdigit():
            return by_name.get(name)
        # CUDA takes the start of a UUID for the whole.
        return next((model for uuid, model in by_name.items() if uuid.startswith(name)), None)

    return [model for model in itertools.takewhile(bool, map(model_of, visible)) if model]


def _listing(env: Mapping[str, str]) -> str:
    """Return the output of `nvidia-smi --list-gpus`, or "" if that is missing or fails."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return ""
    try:
        process = subprocess.Popen(
            [program, "--list-gpus"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        listing, _ = process.communicate(timeout=_NVIDIA_SMI_SECONDS)
    except subprocess.TimeoutExpired:
        # It is not waited for: on a hung driver even SIGKILL may not end it.
        process.kill()
        problem = f"did not answer in {_NVIDIA_SMI_SECONDS} s"
    except OSError as error:
        problem = f"could not run ({error.strerror})"
    else:
        if process.returncode == 0:
            return listing.decode(errors="replace")
        problem = f"exited with {process.returncode}"
    log.warning("nvidia-smi %s, so this node offers only the GPUs that --gpus states", problem)
    return ""
