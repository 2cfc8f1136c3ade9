"""Collects the licences of conda packages."""

import json
import shutil
from pathlib import Path


def write_notices(environment: Path, files: list[str], names: list[str], folder: Path) -> None:
    """Copies the licences of the packages that own these files or have these names, and lists them in README.md."""
    records = [json.loads(path.read_text()) for path in sorted(environment.glob("conda-meta/*.json"))]
    packages = [record for record in records if record["name"] in names or set(files) & set(record["files"])]
    shutil.rmtree(folder, ignore_errors=True)
    rows = []
    for package in packages:
        unpacked = Path(package["extracted_package_dir"])
        if not unpacked.exists():
            raise SystemExit(f"The licence of {package['name']} was in {unpacked}; create {environment} again")
        shutil.copytree(unpacked / "info/licenses", folder / package["name"])
        rows.append(f"| {package['name']} | {package['version']} | {package['license']} |\n")
    heading = "This package contains these works, as built by conda-forge. Each folder here has the licence of one.\n\n"
    (folder / "README.md").write_text(heading + "| Work | Version | Licence |\n| --- | --- | --- |\n" + "".join(rows))
