"""Writes a file as `open(path, "wb")` would, but all at once or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from typing import IO

_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, and its permissions, once it is whole."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):  # A pipe or a device is written to, not replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    target = os.path.realpath(path)
    if old and target.endswith(".py"):
        raise ValueError(f"writing {path} would replace source code. Choose another name.")
    draft = os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}.part")
    # Whoever opens the draft can read all that comes later, so it is private from the start.
    mode = 0o600 if old else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _copy_permissions(target, old, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename != draft:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _copy_permissions(source: str, old: os.stat_result, draft: str) -> None:
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(AttributeError, OSError):
            os.chown(draft, owner, group)
    with contextlib.suppress(AttributeError, OSError):
        os.removexattr(draft, _ACCESS_LIST)  # The folder may have given it one.
    # Where this fails, the file system has no permissions, or the draft stays private.
    with contextlib.suppress(OSError):
        if os.stat(draft).st_gid == old.st_gid:
            shutil.copystat(source, draft)
            os.utime(draft)
        else:  # The group's rights were not meant for this other group.
            os.chmod(draft, stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
