"""Outside the checkout, from a wheel and from a git URL, the example and the command run."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import ROOT
from tests.long_tier import later


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(verb, *words):
    """The dependencies and the build tools are those of this environment: no index is asked."""
    run(
        sys.executable, "-m", "pip", verb, "--no-deps", "--no-index", "--no-build-isolation", *words
    )


def as_wheel(project):
    pip("wheel", "--wheel-dir", project.parent, project)
    return next(project.parent.glob("tostatic-*.whl"))


def as_git_url(project):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in (["init"], ["add", "."], ["commit", "--message", "all"]):
        run(*git, *words, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("package", [as_git_url, *later(as_wheel)])
@pytest.mark.slow
def test_an_installed_copy(package, tmp_path):
    project, site, home = tmp_path / "project", tmp_path / "site", tmp_path / "home"
    shutil.copytree(ROOT / "tostatic", project / "tostatic", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    pip("install", "--target", site, package(project))
    shutil.rmtree(project)

    def files(folder):
        found = (folder / "tostatic").rglob("*")
        return {x.relative_to(folder) for x in found if x.is_file() and x.suffix != ".pyc"}

    assert files(site) == files(ROOT)
    home.mkdir()
    shutil.copy(ROOT / "examples" / "quickstart.py", home)
    there = {"cwd": home, "env": {**os.environ, "PYTHONPATH": str(site)}}
    script = "import quickstart, tostatic; quickstart.main(); print(tostatic.__file__)"
    printed = run(sys.executable, "-c", script, **there)
    assert "The results agree" in printed
    assert printed.endswith(f"{site / 'tostatic' / '__init__.py'}\n")
    show = site / "bin" / "tostatic", "show", "quickstart.py:longest_increasing", "float64[9]"
    assert "def longest_increasing(values: float64[9]):" in run(*show, **there)
