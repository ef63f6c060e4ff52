import os
import stat

import pytest

from xlalens.render.files import replacing, write_text


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o750, 0o444])
@pytest.mark.parametrize("name", ["out.txt", "link"])
def test_a_file_that_is_written_again_keeps_its_permissions(tmp_path, mode, name):
    target = tmp_path / "out.txt"
    target.write_text("old")
    target.chmod(mode)
    os.utime(target, (1, 1))
    (tmp_path / "link").symlink_to(target)
    write_text(tmp_path / name, ["new"], [])
    assert (target.read_text(), mode_of(target)) == ("new", mode)
    assert target.stat().st_mtime > 1


def test_a_private_file_is_private_while_it_is_written(tmp_path):
    target = tmp_path / "out.txt"
    target.touch(0o600)
    with replacing(target, []) as draft:
        draft.write_text("new")
        assert mode_of(draft) == 0o600


def test_a_new_file_gets_the_usual_permissions(tmp_path):
    (tmp_path / "usual.txt").write_text("")
    write_text(tmp_path / "out.txt", ["new"], [])
    assert mode_of(tmp_path / "out.txt") == mode_of(tmp_path / "usual.txt")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner(tmp_path):
    target = tmp_path / "out.txt"
    target.touch()
    os.chown(target, 1234, 5678)
    write_text(target, ["new"], [])
    assert (target.stat().st_uid, target.stat().st_gid) == (1234, 5678)
