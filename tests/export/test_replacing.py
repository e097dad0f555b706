"""A file is replaced whole, and keeps its rights and its owner."""

import os
import stat
import struct
import threading

import pytest

from tostatic.export import files


def test_the_draft_is_as_private_as_the_file_and_goes_if_writing_fails(tmp_path, usual_umask):
    (path := tmp_path / "old").write_bytes(b"old")
    path.chmod(0o640)
    with pytest.raises(KeyError), files.replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o640
        raise KeyError
    assert os.listdir(tmp_path) == ["old"] and path.read_bytes() == b"old"


def test_an_access_list_is_kept(tmp_path):
    """With one, the bits of the group are only a limit, and alone they would let the group in."""
    (path := tmp_path / "old").touch()
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    rights = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", rights)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access lists")
    with files.replacing(path):
        pass
    assert os.getxattr(path, "system.posix_acl_access") == rights


def test_only_root_writes_over_a_read_only_file_and_it_keeps_its_owner(tmp_path):
    (path := tmp_path / "old").touch(0o400)
    if os.geteuid():
        with pytest.raises(PermissionError), files.replacing(path):
            pass
        return
    os.chown(path, 1234, 5678)
    with files.replacing(path):
        pass
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(path.read_bytes()), daemon=True)
    reader.start()
    with files.replacing(path) as file:
        file.write(b"data")
    assert path.is_fifo()
    reader.join()
    assert received == [b"data"]
