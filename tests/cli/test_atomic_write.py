"""Atomic replacement of an output file."""

import os
import stat

import pytest

from convexsvm.cli.atomic_write import write_text_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes and links")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_existing_file_keeps_permissions(tmp_path, mode):
    path = tmp_path / "report.html"
    path.write_text("old")
    path.chmod(mode)
    write_text_atomically(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_new_file_follows_umask(tmp_path):
    (tmp_path / "reference").write_text("")
    write_text_atomically(tmp_path / "report.html", "new")
    assert (tmp_path / "report.html").stat().st_mode == (tmp_path / "reference").stat().st_mode


@pytest.mark.parametrize("target_exists", [True, False])
def test_symlink_is_followed(tmp_path, target_exists):
    target, link = tmp_path / "target.html", tmp_path / "link.html"
    if target_exists:
        target.write_text("old")
    link.symlink_to(target.name)
    write_text_atomically(link, "new")
    assert link.is_symlink()
    assert target.read_text() == "new"


def test_named_pipe_is_written_in_place(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text_atomically(path, "new")
        assert reader.read() == "new"
    assert path.is_fifo()
