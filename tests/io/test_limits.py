import gzip
import subprocess
import sys

import pytest

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from mlpipe.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize(("start", "cells"), [(b"a,b\n1,", b"xx"), (b"", b"a,")], ids=["one cell", "columns"])
def test_an_8_gb_line_is_refused_under_a_cap_on_memory_and_time(tmp_path, start, cells):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(start) + gzip.compress(cells * 4_000_000) * 1000)
    call = [sys.executable, "-c", CAPPED, "init", "a.csv.gz", "--out", "a.yaml", "--target", "a"]
    result = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2, result.stderr
    assert "limit" in result.stderr
