import os
import shutil
import subprocess
import sys

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from projects import Folder, patients

from mlpipe.data.snapshot import take_snapshot
from mlpipe.errors import InputError
from mlpipe.io.files import list_files


@pytest.mark.parametrize("damage", [b'{"a": ["1', b"\0\xff", b"[]", b'{"a": 1}'])
def test_damaged_fingerprints_are_rebuilt(tmp_path, damage):
    project = Folder(tmp_path).add("a", patients(10)).project
    before, cache = take_snapshot(project), project.storage / "fingerprints.json"
    whole = cache.read()
    cache.write(damage)
    assert (take_snapshot(project), cache.read()) == (before, whole)


def test_a_snapshot_needs_no_write_access(tmp_path, monkeypatch):
    project = Folder(tmp_path).add("a", patients(10)).project
    expected = take_snapshot(project)
    shutil.rmtree(project.home)

    def refuse(*_, **__):  # Permissions do not bind root, which CI may be.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "mkdir", refuse)
    assert take_snapshot(project) == expected and not project.home.exists()


def test_an_object_is_read_again_once_access_to_it_is_granted(tmp_path, monkeypatch):
    fsspec.filesystem("memory").pipe("/granted/a.csv", b"a\n1\n")
    project = Folder(tmp_path).contract(data="memory://granted").project

    def refuse(*_, **__):
        raise PermissionError("Access Denied")

    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "_open", refuse)
        denied = take_snapshot(project)
    assert take_snapshot(project).digest != denied.digest


def test_a_glob_over_http_is_refused_before_any_request():
    with pytest.raises(InputError, match="cannot list its files"):
        list_files("http://127.0.0.1/data/*.csv")


def test_missing_s3_credentials_are_named(tmp_path):
    """The client gives up before it connects."""
    pytest.importorskip("s3fs")
    env = {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1"}
    call = [sys.executable, "-m", "mlpipe", "init", "s3://bucket/data", "--target", "y", "--out", "a.yaml"]
    result = subprocess.run(call, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "AWS_ACCESS_KEY_ID" in result.stderr and "Traceback" not in result.stderr
