"""A file that is replaced keeps who may read it."""

import os
import stat

import pytest

from npu_alloc.support.files import write_files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes and groups")


@pytest.fixture
def path(tmp_path):
    usual = os.umask(0o022)
    (tmp_path / "out").write_bytes(b"old")
    yield tmp_path / "out"
    os.umask(usual)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444, 0o755], ids=oct)
@pytest.mark.parametrize("name", ["out", "link"])
def test_a_replaced_file_keeps_its_mode(path, mode, name):
    path.chmod(mode)
    path.with_name("link").symlink_to(path)
    write_files({str(path.with_name(name)): b"new"})
    assert (mode_of(path), path.read_bytes()) == (mode, b"new")
    assert sorted(os.listdir(path.parent)) == ["link", "out"]


def test_a_new_file_has_the_usual_mode(path):
    write_files({str(new := path.with_name("new")): b"new"})
    assert mode_of(new) == 0o644


def test_the_successor_of_a_private_file_is_private_from_the_moment_it_exists(path, monkeypatch):
    def watching(*arguments, **options):
        modes.append(mode_of(descriptor := usual(*arguments, **options)))
        return descriptor

    modes, usual = [], os.open
    path.chmod(0o600)
    monkeypatch.setattr(os, "open", watching)
    write_files({str(path): b"secret"})
    assert modes == [0o600]


@pytest.fixture
def other_group(path):
    groups = {*os.getgroups(), *([1] if os.geteuid() == 0 else [])} - {path.stat().st_gid}
    if not groups:
        pytest.skip("this user has only one group")
    os.chown(path, -1, min(groups))
    path.chmod(0o664)
    return min(groups)


def test_a_replaced_file_keeps_its_group(path, other_group):
    write_files({str(path): b"new"})
    assert (path.stat().st_gid, mode_of(path)) == (other_group, 0o664)


def test_a_group_that_takes_the_place_of_another_gains_nothing(path, other_group, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    write_files({str(path): b"new"})
    assert mode_of(path) == 0o644
