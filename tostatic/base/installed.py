"""Tells the files of installed packages, which users cannot edit, from their own."""

from __future__ import annotations

import functools
import sysconfig
from pathlib import Path


@functools.lru_cache(maxsize=1024)
def package_at(file: str) -> str | None:
    """The name of the package, or of the standard library's module, that has this file."""
    path = Path(file)
    if file.startswith("<frozen "):
        return file.removeprefix("<frozen ").removesuffix(">")
    home = next(filter(_holds_packages, path.parents), None) if path.is_absolute() else None
    return path.relative_to(home).parts[0].removesuffix(".py") if home else None


@functools.lru_cache(maxsize=256)
def _holds_packages(folder: Path) -> bool:
    """An installer leaves a `.dist-info` beside each package."""
    is_usual = folder.name in ("site-packages", "dist-packages")
    return (
        is_usual or folder == Path(sysconfig.get_path("stdlib")) or any(folder.glob("*.dist-info"))
    )
