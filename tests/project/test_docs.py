"""The code in the README and the manual runs as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python_blocks(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if python_blocks(page)]


def run(*command, cwd, **env):
    env = os.environ | {"MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"} | env
    done = subprocess.run(
        [sys.executable, *command], cwd=cwd, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    run("-c", python_blocks(page), cwd=tmp_path)


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda s: s.name)
def test_example(script, tmp_path):
    run(script, cwd=tmp_path)


def test_the_readme_lists_the_jobs_of_the_first_page():
    """Sphinx checks the first page's links, but not the README's."""
    jobs = re.findall(r"^\| \[.*", (ROOT / "docs" / "index.md").read_text("utf-8"), re.M)
    assert jobs
    assert "\n".join(jobs).replace("](", "](docs/") in (ROOT / "README.md").read_text("utf-8")


def test_the_manual_builds_without_warnings(tmp_path):
    run("-m", "sphinx", "-W", "-q", ROOT / "docs", tmp_path, cwd=tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_example_runs_on_an_installed_copy(source, tmp_path):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    run("-m", "pip", "install", "--no-deps", "--target", site, package, cwd=tmp_path)
    code = python_blocks(ROOT / "README.md") + "import gtnkron; print(gtnkron.__file__)"
    assert str(site) in run("-c", code, cwd=tmp_path, PYTHONPATH=str(site))
    assert (site / "gtnkron" / "py.typed").exists()
    assert (site / "gtnkron" / "nn" / "pretrained.safetensors").stat().st_size < 3e6
