"""What tools/demo and tools/test share: a Python environment in the checkout. It needs only the standard library."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
IS_WINDOWS = os.name == "nt"

if sys.version_info < (3, 11) and "PYTHON" not in os.environ:
    sys.exit(
        f"tinyq needs Python 3.11 or later, and this is {sys.version.split()[0]}. Run this script with a newer one."
    )


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: object, **variables: str) -> None:
    """Ends this script, with the command's status, if the command fails."""
    try:
        status = subprocess.call([str(word) for word in command], env={**os.environ, **variables})
    except KeyboardInterrupt:
        status = 130
    if status:
        sys.exit(status)


def programs(environment: Path) -> Path:
    return environment / ("Scripts" if IS_WINDOWS else "bin")


def install(environment: Path, extras: str = "") -> bool:
    """Whether tinyq and these extras are now there. It does nothing more until pyproject.toml changes."""
    recipe, receipt = (ROOT / "pyproject.toml").read_bytes(), environment / f"installed[{extras}].toml"
    if receipt.exists() and receipt.read_bytes() == recipe:
        return True
    project = f"[{extras}]" if extras else ""
    tell(f"Installing tinyq{project} into {environment}")
    if not any(environment.glob("installed*.toml")):  # it is new, or making it was interrupted
        run(os.environ.get("PYTHON", sys.executable), "-m", "venv", environment)
    pip = [str(programs(environment) / "python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "install", "--editable", f".{project}"], cwd=ROOT):
        return False
    receipt.write_bytes(recipe)
    return True
