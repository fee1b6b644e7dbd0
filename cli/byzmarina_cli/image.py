"""Finds the sources from which the container image is built."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from byzmarina.errors import UserError
from byzmarina.settings import read_toml

DOCKERFILE = "deploy/Dockerfile"
_PACKAGE = Path(__file__).resolve().parent
_UNPACKED = ".byzmarina-image"


def is_checkout(folder: Path) -> bool:
    return (folder / DOCKERFILE).is_file() and (folder / "cli" / _PACKAGE.name).is_dir()


def project_files() -> Path:
    """The folder with deploy/ and pyproject.toml: the checkout, or their copies in the wheel."""
    checkout = _PACKAGE.parents[1]
    return checkout if is_checkout(checkout) else _PACKAGE / "checkout"


def build_context() -> Path:
    """The checkout. An installed wheel has none, so one is laid out under the current folder."""
    source = project_files()
    if is_checkout(source):
        return source
    context = Path.cwd() / _UNPACKED
    wheel = read_toml(source / "pyproject.toml")["tool"]["hatch"]["build"]["targets"]["wheel"]
    skipped = shutil.ignore_patterns("__pycache__", source.name)
    try:
        if is_checkout(context):
            shutil.rmtree(context)
        shutil.copytree(source, context, ignore=skipped, dirs_exist_ok=True)
        for package in map(Path, wheel["packages"]):
            spec = find_spec(package.name)
            assert spec and spec.origin
            installed = Path(spec.origin).parent
            shutil.copytree(installed, context / package, ignore=skipped, dirs_exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot write the image's sources to {context}: {error}") from error
    return context
