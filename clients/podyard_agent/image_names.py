"""The forms of an image's name. As in Kubernetes, a name with no registry is Docker Hub's."""

import re

_HUB = "docker.io/"
_OFFICIAL = "docker.io/library/"
# Where Podman files an image that was built or imported under a name with no registry.
_BUILT_HERE = "localhost/"
_LONGEST = 512
_HOST = r"(?:[a-zA-Z0-9][-a-zA-Z0-9.]*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*(?::\w[-\w.]{{0,127}})?(?:@[a-z0-9]+:[0-9a-f]{{32,}})?",
    re.ASCII,
)


def is_image_name(text: str) -> bool:
    return len(text) <= _LONGEST and bool(_NAME.fullmatch(text))


def qualified(name: str) -> str:
    """Return an image's name with its registry, and with `library/` for an official image."""
    if not _has_registry(name):
        name = _HUB + name
    rest = name.removeprefix(_HUB)
    return _OFFICIAL + rest if rest != name and "/" not in rest else name


def podman_names(name: str) -> list[str]:
    """List the names under which Podman may have cached an image, in the order to try them.

    They are all qualified, since Podman would take any registry's image for a short name.
    """
    return [qualified(name)] if _has_registry(name) else [qualified(name), _BUILT_HERE + name]


def image_aliases(name: str) -> list[str]:
    """List each way in which a pod may name a cached image. ImageLocality compares literally."""
    full = qualified(name)
    found = [full]
    for prefix in (_OFFICIAL, _HUB, _BUILT_HERE):
        if full.startswith(prefix) and not _has_registry(short := full.removeprefix(prefix)):
            found.append(short)
            if prefix == _OFFICIAL:
                found.append(_HUB + short)
    return found


def _has_registry(name: str) -> bool:
    first, slash, _ = name.partition("/")
    return bool(slash) and (first == "localhost" or bool(re.search("[.:A-Z]", first)))
