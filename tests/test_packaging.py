import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_bundled_sample_outside_the_checkout(plain_checkpoint, tmp_path, monkeypatch):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "modeling_kehrl", source / "modeling_kehrl")
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert "kehrl = modeling_kehrl.cli:main" in next(site.glob("*.dist-info/entry_points.txt")).read_text()

    monkeypatch.chdir(site)
    code = "import sys, modeling_kehrl.cli as cli; print(cli.__file__); sys.exit(cli.main())"
    options = ["pretrain", "--model", plain_checkpoint, "--max_steps", "1", "--output_dir", "out"]
    assert subprocess.check_output([sys.executable, "-c", code, *options], text=True).startswith(str(site))
    assert (site / "out/model.safetensors").is_file()
