"""Collects the licences of conda packages."""

import json
import shutil
from pathlib import Path
from typing import Any


def licence_folder(environment: Path, package: dict[str, Any]) -> Path:
    """Most packages leave their licences in conda's cache. GCC's install them."""
    installed = [environment / file for file in package["files"] if file.startswith("share/licenses/")]
    folder = installed[0].parent if installed else Path(package["extracted_package_dir"], "info/licenses")
    if not folder.exists():
        raise SystemExit(f"The licence of {package['name']} has gone from {folder}. Create {environment} anew.")
    return folder


def write_notices(environment: Path, files: list[str], names: list[str], folder: Path) -> None:
    """Copies the licences of the packages that own these files or have these names, and lists them in README.md."""
    records = [json.loads(path.read_text()) for path in sorted(environment.glob("conda-meta/*.json"))]
    packages = [record for record in records if record["name"] in names or set(files) & set(record["files"])]
    shutil.rmtree(folder, ignore_errors=True)
    rows = []
    for package in packages:
        shutil.copytree(licence_folder(environment, package), folder / package["name"])
        rows.append(f"| {package['name']} | {package['version']} | {package['license']} |\n")
    heading = "This package contains these works, as built by conda-forge. Each folder here has the licence of one.\n\n"
    (folder / "README.md").write_text(heading + "| Work | Version | Licence |\n| --- | --- | --- |\n" + "".join(rows))
