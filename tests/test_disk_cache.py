"""The files of the kernel cache, whatever they hold."""

import errno
import os
import stat
import time
from pathlib import Path

import pytest
from support import file_size_limit, output_of

from xarrgpu import _settings
from xarrgpu._backends import disk_cache
from xarrgpu._cli import info

BINARY = bytes(range(256)) * 12
BLOCK = 4096


def stored(key, binary=BINARY):
    path = disk_cache.entry(".cubin", key)
    disk_cache.store(path, binary)
    return path


def entries(folder):
    return set(folder.glob("xarrgpu-*.cubin"))


def age(path, hours):
    then = time.time() - 3600 * hours
    os.utime(path, (then, then))


def test_every_key_has_its_own_name_inside_the_folder(cache_folder):
    keys = [("a", "b"), ("ab",), ("a\0b",), ("a', 'b",), (("a", "b"),), ("a", "b", ""), ("\udc80",)]
    keys += [("../../outside",), ("/outside",), ("x" * 10_000,)]
    paths = {disk_cache.entry(".cubin", *key) for key in keys}
    assert len(paths) == len(keys)
    assert {(path.parent, len(path.name)) for path in paths} == {(cache_folder, 78)}


def test_any_truncation_or_changed_byte_is_noticed(cache_folder):
    path = stored("key", b"a small kernel")
    whole = path.read_bytes()
    cut = [whole[:n] for n in range(len(whole))]
    changed = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for content in (*cut, *changed, whole + b"\0", bytes(len(whole))):
        path.write_bytes(content)
        assert disk_cache.load(path) is None
    assert disk_cache.load(stored("key")) == BINARY


def test_one_kernel_cannot_pass_for_another(cache_folder):
    one, other = stored("one"), stored("other", b"other")
    other.replace(one)
    assert disk_cache.load(one) is None


@pytest.mark.parametrize("name", ["entry", "xarrgpu-tally"])
@pytest.mark.parametrize("kind", ["link", "pipe", "folder"])
def test_only_plain_files_are_read_or_written(cache_folder, tmp_path, name, kind):
    path, outside = stored("key"), tmp_path / "outside"
    replaced = path if name == "entry" else cache_folder / name
    replaced.rename(outside)
    before = outside.read_bytes()
    {"link": lambda at: at.symlink_to(outside), "pipe": os.mkfifo, "folder": os.mkdir}[kind](
        replaced
    )
    assert disk_cache.load(path) == (None if name == "entry" else BINARY)
    stored("key", b"new")
    assert disk_cache.load(path) == (None if (name, kind) == ("entry", "folder") else b"new")
    assert outside.read_bytes() == before
    assert not list(cache_folder.glob("*.draft"))


def test_all_that_is_made_is_private_whatever_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("XARRGPU_CACHE_DIR", str(tmp_path / "outer" / "inner"))
    usual = os.umask(0)
    try:
        stored("key")
    finally:
        os.umask(usual)
    modes = sorted(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*"))
    assert modes == [0o600, 0o600, 0o700, 0o700]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777, "foreign"])
def test_a_folder_that_others_control_is_not_used(cache_folder, monkeypatch, mode):
    path = stored("key")
    if mode == "foreign":
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    else:
        cache_folder.chmod(mode)
    reason = "it belongs to another user" if mode == "foreign" else "others can write to it"
    with pytest.warns(RuntimeWarning, match=f"{reason}. Set XARRGPU_CACHE_DIR") as caught:
        loaded = [disk_cache.load(path), disk_cache.load(stored("other"))]
    assert (loaded, len(caught), entries(cache_folder)) == ([None, None], 1, {path})
    assert f"kernel cache: {cache_folder} is not used, since {reason}" in info.report()


def test_a_file_that_others_can_change_is_replaced(cache_folder):
    path = stored("key")
    cache_folder.chmod(0o755)
    assert disk_cache.load(path) == BINARY
    path.chmod(0o666)
    assert disk_cache.load(path) is None
    assert disk_cache.load(stored("key")) == BINARY


@pytest.mark.parametrize("room", [0, 100])
def test_a_write_that_runs_out_of_room_leaves_nothing(cache_folder, room):
    path = stored("key", b"earlier")
    before = set(cache_folder.iterdir())
    with file_size_limit(room):
        stored("key"), stored("other")
    assert (set(cache_folder.iterdir()), disk_cache.load(path)) == (before, b"earlier")


@pytest.mark.parametrize("call", ["mkdir", "open", "replace", "scandir", "unlink", "fstat"])
def test_any_call_may_fail(cache_folder, monkeypatch, call):
    def refuse(*arguments, **options):
        refused.append(arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    refused = []
    monkeypatch.setenv("XARRGPU_CACHE_SIZE", "16K")
    with monkeypatch.context() as failing:
        failing.setattr(os, call, refuse)
        assert disk_cache.load(stored("key")) in (None, BINARY)
    assert refused
    assert not list(cache_folder.glob("*.draft"))
    assert disk_cache.load(stored("key")) == BINARY


def test_the_bound_holds_after_every_write_and_the_folder_is_seldom_listed(
    cache_folder, monkeypatch
):
    listings, contents = [], disk_cache.contents
    monkeypatch.setattr(disk_cache, "contents", lambda at: listings.append(at) or contents(at))
    monkeypatch.setenv("XARRGPU_CACHE_SIZE", "512K")
    for key in range(150):
        assert disk_cache.load(stored(key, BINARY * (1 + key % 3))) is not None
        blocks = sum(-(-path.stat().st_size // BLOCK) for path in entries(cache_folder))
        assert 100 * (key > 75) < blocks <= 128
    assert len(listings) < 20
    assert not stored("larger than the cache", bytes(512 << 10)).exists()
    assert f"{cache_folder} holds {blocks * 4}.0 KiB of at most 512.0 KiB" in info.report()


def test_what_was_used_longest_ago_goes_first_and_only_if_it_is_ours(cache_folder, monkeypatch):
    paths = [stored(key) for key in range(7)]
    killed = Path(f"{paths[0]}.ab_12345.draft")
    names = ["notes.txt", "0" * 64 + ".cubin", "xarrgpu-notes.numba", f"{paths[0].name}.copy"]
    theirs = [cache_folder / name for name in names]
    for path in (killed, *theirs):
        path.write_bytes(BINARY)
        age(path, 100)
    theirs.append(disk_cache.entry(".clbin", "link"))
    theirs[-1].symlink_to(theirs[0])
    for n, path in enumerate(paths):
        age(path, 20 - n)
    disk_cache.load(paths[0])
    monkeypatch.setenv("XARRGPU_CACHE_SIZE", str(8 * BLOCK))
    newest = stored("newest")
    assert entries(cache_folder) == {paths[0], *paths[2:], newest}
    assert not killed.exists()
    assert all(path.exists() for path in theirs)


def test_processes_write_read_trim_and_delete_at_once(cache_folder):
    code = """
import os, random, shutil
from xarrgpu._backends import disk_cache

def work(seed):
    hits, chance = 0, random.Random(seed)
    for step in range(300):
        key = chance.randrange(40)
        path, binary = disk_cache.entry(".cubin", key), bytes([key]) * 8000
        found = disk_cache.load(path)
        assert found in (None, binary)
        hits += found is not None
        disk_cache.store(path, binary)
        if step == 100:
            shutil.rmtree(path.parent, ignore_errors=True)
    assert hits

for seed in range(4):
    if os.fork() == 0:
        work(seed)
        os._exit(0)
print([os.wait()[1] for _ in range(4)])
"""
    assert output_of(code, XARRGPU_CACHE_SIZE="128K") == "[0, 0, 0, 0]"
    # Each process may have added one file that the last trimming did not see.
    assert 0 < len(entries(cache_folder)) <= 16 + 4
    assert not list(cache_folder.glob("*.draft"))


def test_a_size_of_zero_turns_it_off(cache_folder, monkeypatch):
    path = stored("key")
    monkeypatch.setenv("XARRGPU_CACHE_SIZE", "0")
    stored("other")
    assert (disk_cache.load(path), entries(cache_folder)) == (None, {path})
    assert "kernel cache: off" in info.report()


def test_sizes(cache_folder, monkeypatch):
    sizes = {"": 1 << 30, "123": 123, "4k": 4096, "500M": 500 << 20, " 2 GiB ": 2 << 30}
    for text, nbytes in sizes.items():
        monkeypatch.setenv("XARRGPU_CACHE_SIZE", text)
        assert _settings.cache_bytes() == nbytes
    for text in ("-1", "1.5G", "much", "G"):
        monkeypatch.setenv("XARRGPU_CACHE_SIZE", text)
        with pytest.raises(ValueError, match=f"XARRGPU_CACHE_SIZE must be .* not '{text}'"):
            stored("key")
        assert "kernel cache: XARRGPU_CACHE_SIZE must be" in info.report()


def test_the_default_folder_is_never_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XARRGPU_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "chosen"))
    assert _settings.cache_dir() == tmp_path / "chosen" / "xarrgpu"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert _settings.cache_dir() == tmp_path / ".cache" / "xarrgpu"
    # As for a user who has neither $HOME nor an account, in a container.
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert disk_cache.load(stored("key")) is None
    assert not list(tmp_path.iterdir())
    assert "cannot be written to" in info.report()
