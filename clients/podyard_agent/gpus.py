"""This machine's GPUs: which the agent may give out, their model, and their names for CUDA."""

import itertools
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

log = logging.getLogger("podyard.agent")

_NVIDIA_SMI_SECONDS = 20
_DEVICE_NAME = re.compile(r"[0-9]+|(GPU|MIG)-\S+")
# "GPU 0: Tesla T4 (UUID: GPU-1a2b)", and under a divided one "  MIG 1g.5gb Device 0: (UUID: …)".
_LISTED = re.compile(r"(?:GPU ([0-9]+): (.*?)|\s+MIG (\S+).*?)(?:\s*\(UUID: (\S+)\))?\s*")
_LONGEST_LABEL = 63


class Gpu(NamedTuple):
    """A whole GPU, or a slice of one that MIG divides."""

    name: str  # as CUDA_VISIBLE_DEVICES takes it
    model: str  # spelt as a label's value; empty if unknown


def visible_devices() -> list[str] | None:
    """List the devices in the agent's own CUDA_VISIBLE_DEVICES, or return None if it is unset.

    As for CUDA, an entry such as -1 ends the list.
    """
    if (text := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    entries = (each.strip() for each in text.split(","))
    return list(dict.fromkeys(itertools.takewhile(_DEVICE_NAME.fullmatch, entries)))


def cuda_variables(devices: Sequence[int], gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the variables that confine a pod to its devices, given as the server counts them.

    Beyond the GPUs that were found, devices go by number. Raises IndexError for a device that the
    agent's own CUDA_VISIBLE_DEVICES lacks.
    """
    if (visible := visible_devices()) is None:
        names = [gpus[each].name if each < len(gpus) else str(each) for each in devices]
    else:
        names = [visible[each] for each in devices]
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(names)}
    if devices:
        # A number means the same device to every pod only if all count in one order.
        variables["CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    return variables


def find_gpus(env: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that the agent may give out. Blocks."""
    listing, is_whole = _listing(env)
    models: dict[str, str] = {}  # by number and by id
    numbers: list[str] = []
    ids: list[str] = []  # a divided card's slices stand in its place
    card = ""
    for match in filter(None, map(_LISTED.fullmatch, listing.splitlines())):
        number, model, profile, uuid = match.groups()
        if number is not None:
            card = model
            numbers.append(number)
            models[number] = _label(card)
        if uuid:
            if profile and ids and ids[-1].startswith("GPU-"):
                ids.pop()
            ids.append(uuid)
            models[uuid] = _label(f"{card}-MIG-{profile}" if profile else card)
    if (visible := visible_devices()) is not None:
        return list(
            itertools.takewhile(lambda gpu: gpu.model, (_named(n, models) for n in visible))
        )
    # CUDA and nvidia-smi count alike only if no card is lost or divided.
    is_plain = is_whole and numbers == list(map(str, range(len(numbers))))
    by_number = is_plain and not any(each.startswith("MIG-") for each in ids)
    return [Gpu(name, models[name]) for name in (numbers if by_number else ids)]


def _named(name: str, models: Mapping[str, str]) -> Gpu:
    """The GPU that CUDA means by a name. It takes the start of an id for the whole."""
    meant = (key for key in models if key == name or (not name.isdigit() and key.startswith(name)))
    return Gpu(name, models.get(next(meant, ""), ""))


def _label(model: str) -> str:
    return re.sub(r"[^\w.-]+", "-", model, flags=re.ASCII)[:_LONGEST_LABEL].strip("-._")


def _listing(env: Mapping[str, str]) -> tuple[str, bool]:
    """Return the output of `nvidia-smi --list-gpus`, if any, and whether it has succeeded."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return "", False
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
        if process.returncode:
            log.warning("nvidia-smi exited with %d, so a GPU may be lost", process.returncode)
        return listing.decode(errors="replace"), not process.returncode
    log.warning("nvidia-smi %s, so this node offers only the GPUs that --gpus states", problem)
    return "", False
