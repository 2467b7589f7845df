"""A SQLite database's file: on a local disk, private, and in use by one server."""

import os
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from podyard_storage.errors import StoreError

# As Linux and macOS name them, less any "fuse." prefix.
_NETWORK_FILESYSTEMS = frozenset(
    {
        *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "ncpfs", "webdav", "davfs"),
        *("beegfs", "ceph", "ceph-fuse", "gfs2", "glusterfs", "gpfs", "lustre", "ocfs2"),
        *("juicefs", "panfs", "pvfs2", "wekafs"),
        *("blobfuse2", "gcsfuse", "mountpoint-s3", "rclone", "s3fs", "sshfs"),
    }
)


def lock_database_file(path: Path) -> BaseFileLock:
    """Create a database's file if need be, and lock it for this store.

    `path` must have no symbolic links.
    """
    filesystem = _filesystem_of(path)
    if filesystem.removeprefix("fuse.") in _NETWORK_FILESYSTEMS:
        raise StoreError(
            f"{path} is on a network filesystem ({filesystem}), where SQLite can corrupt it; "
            "use a local disk or PostgreSQL"
        )
    # Closing any descriptor of the database drops SQLite's own locks on it. So this lock is on
    # another file, and an existing database is never opened here.
    lock = FileLock(f"{path}.lock", mode=0o600, thread_local=False)
    try:
        if path.exists() and not path.is_file():
            raise StoreError(f"{path} is not a file; name a file, such as podyard.db")
        if path.exists() and path.stat().st_size == 1:  # SQLite would take it for empty
            raise StoreError(f"{path} is not a database; name a file that does not exist yet")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire(blocking=False)
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        elif path.stat().st_size == 0:
            path.chmod(0o600)
    except Timeout:
        raise StoreError(
            f"{path} is in use by another Podyard server; stop that one, or use another database"
        ) from None
    except OSError as error:
        lock.release()
        raise StoreError(
            f"cannot use {path}: {error.strerror}; choose a place that you can write to"
        ) from None
    return lock


def _filesystem_of(path: Path) -> str:
    """Return the type of the filesystem that holds a path, or "" if it is unknown."""
    try:
        mounts = psutil.disk_partitions(all=True)
    except OSError:  # a sandbox may hide the table of mounts
        return ""
    # Of several mounts at one point, the last is the one in force.
    types = {Path(mount.mountpoint): mount.fstype for mount in mounts}
    return next((types[point] for point in (path, *path.parents) if point in types), "")
