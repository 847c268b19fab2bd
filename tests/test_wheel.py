import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PLACES = {"mlpipe": "mlpipe", "flows": "mlpipe/flows", "data_contracts": "mlpipe/data_contracts"}


def test_the_wheel_holds_every_source_file_under_one_package(tmp_path):
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    for folder in PLACES:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {
        f"{place}/{file.relative_to(tmp_path / folder).as_posix()}"
        for folder, place in PLACES.items()
        for file in (tmp_path / folder).rglob("*.*")
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
