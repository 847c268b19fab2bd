import os
import pickle
import subprocess
import sys

import fsspec
import pytest

from mlpipe.errors import InputError
from mlpipe.io.files import list_files, without_secrets


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("a\n1\n")


def names(location):
    return [file.name for file in list_files(str(location))]


def test_a_folder_gives_its_data_files_in_order(tmp_path):
    data = ["000000_0", "B.PARQUET", "a.csv.gz", "sub.parquet/part-0.snappy.parquet", "x.tsv"]
    clutter = ["_SUCCESS", ".a.parquet.crc", "a.parquet.crc", ".b.parquet", "c.parquet.tmp", "c.tmp.parquet", "README"]
    touch(tmp_path, *data, *clutter, "~$a.csv", "notes.txt", "_temporary/0/d.parquet", ".mlpipe/parts/e.parquet")
    assert names(tmp_path) == data


def test_globs_and_single_files(tmp_path):
    touch(tmp_path, "y=1/a.csv", "y=2/a.csv", "y=2/b.parquet", ".mlpipe/a.csv", "odd [1].txt")
    assert names(tmp_path / "**/*.csv") == ["y=1/a.csv", "y=2/a.csv"]
    assert names(tmp_path / "y=*") == ["y=1/a.csv", "y=2/a.csv", "y=2/b.parquet"]
    assert names(tmp_path / "odd [1].txt") == ["odd [1].txt"]
    assert names(tmp_path / "*.tsv") == []


def test_an_empty_folder_is_no_error_but_a_missing_place_is(tmp_path):
    assert names(tmp_path) == []
    for missing in ("nowhere", "nowhere/*.csv"):
        with pytest.raises(InputError, match="does not exist"):
            names(tmp_path / missing)


def test_links_are_followed_and_no_file_is_listed_twice(tmp_path):
    touch(tmp_path, "real/a.csv", "other.csv", "data/b.csv")
    (tmp_path / "data/linked").symlink_to(tmp_path / "real")
    (tmp_path / "data/c.csv").symlink_to(tmp_path / "other.csv")
    (tmp_path / "data/a-latest.csv").symlink_to(tmp_path / "data/b.csv")
    (tmp_path / "data/dangling.csv").symlink_to(tmp_path / "gone")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    files = list_files(str(tmp_path / "data"))
    assert [(file.name, file.size) for file in files] == [("b.csv", 4), ("c.csv", 4), ("linked/a.csv", 4)]


def test_the_signature_sees_a_rewrite_that_keeps_size_and_time(tmp_path):
    touch(tmp_path, "a.csv")
    (before,), stat = list_files(str(tmp_path)), (tmp_path / "a.csv").stat()
    assert pickle.loads(pickle.dumps(before)) == list_files(str(tmp_path))[0]
    while (tmp_path / "a.csv").stat().st_ctime == stat.st_ctime:
        (tmp_path / "a.csv").write_text("a\n2\n")
        os.utime(tmp_path / "a.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (after,) = list_files(str(tmp_path))
    assert (after.size, after.modified) == (before.size, before.modified)
    assert after.signature != before.signature


def test_urls_are_read_and_their_credentials_are_never_shown(load):
    fsspec.filesystem("memory").pipe("/ann:s3cret@host/k=1/a.csv", b"a\n1\n")
    url = "memory://ann:s3cret@host"
    assert load(url, a="number", k="category") == {"a": [1.0], "k": ["1"]}
    assert "s3cret" not in repr(list_files(url))
    for wrong in (f"{url}/nowhere", "nosuchscheme://ann:s3cret@host/a"):
        with pytest.raises(InputError) as refusal:
            list_files(wrong)
        assert "s3cret" not in str(refusal.value)
    assert without_secrets("s3://key:a/b+c@bucket/x") == "s3://bucket/x"


def test_listing_imports_nothing_heavy():
    code = "import sys, mlpipe.io.files; print({'pandas', 'pyarrow', 'duckdb', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
