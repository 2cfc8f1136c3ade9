"""Copies the libraries that installed files load from a conda environment into the tree. bundle.cmake calls it."""

import argparse
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from notices import write_notices

# Demanglers read what follows a dot as the name of a clone, so stack traces stay legible.
SYMBOL_SUFFIX = ".dodiff"


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Bundler:
    libraries: Path
    # By the name of a library that is not to be shipped, that of its stand-in.
    replacements: dict[str, str]
    patchelf: Path
    nm: Path
    strip: Path

    def needed_by(self, file: Path) -> list[str]:
        return output_of(self.patchelf, "--print-needed", file).split()

    def symbols_of(self, file: Path) -> set[str]:
        """Those that it defines, without the names of versions, which are absolute symbols."""
        rows = map(str.split, output_of(self.nm, "--dynamic", "--defined-only", file).splitlines())
        return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}

    def loaded_by(self, files: list[Path]) -> list[str]:
        """The names of all libraries of the environment that these load, also through each other."""
        names: list[str] = []
        pending = list(files)
        while pending:
            for name in self.needed_by(pending.pop()):
                is_own = name.startswith("libdodiff")
                if (self.libraries / name).exists() and not is_own and name not in [*names, *self.replacements]:
                    names.append(name)
                    pending.append(self.libraries / name)
        return names

    def relink(self, file: Path, new_names: dict[str, str], folders: list[Path]) -> None:
        output_of(self.strip, "--strip-unneeded", file)
        # The stand-ins themselves load the host's libraries.
        names = new_names if file.name in self.replacements.values() else new_names | self.replacements
        flags = [word for old in self.needed_by(file) if old in names for word in ("--replace-needed", old, names[old])]
        if flags:
            output_of(self.patchelf, *flags, file)
        # With RPATH, unlike RUNPATH, the loader goes on to the host's RPATH, where that may have its own libstdc++.
        search_path = ":".join(str("$ORIGIN" / Path(os.path.relpath(folder, file.parent))) for folder in folders)
        output_of(self.patchelf, "--force-rpath", "--set-rpath", search_path, file)

    def rename_symbols(self, owners: list[Path], users: list[Path]) -> None:
        """Gives what the owners define a name that no other copy of them in a process has."""
        symbols = set().union(*map(self.symbols_of, owners)) - self.symbols_of(self.libraries / "libstdc++.so.6")
        with tempfile.NamedTemporaryFile("w") as table:
            table.writelines(f"{symbol} {symbol}{SYMBOL_SUFFIX}\n" for symbol in symbols)
            table.flush()
            for file in [*owners, *users]:
                output_of(self.patchelf, "--rename-dynamic-symbols", table.name, file)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="the installed libraries and programs")
    for tool in ("environment", "patchelf", "nm", "strip"):
        parser.add_argument(f"--{tool}", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="where the copies go")
    parser.add_argument("--search", type=Path, nargs="+", required=True, help="the tree's other folders of libraries")
    parser.add_argument("--replace", action="append", required=True, metavar="LIBRARY=STAND_IN")
    parser.add_argument(
        "--private", nargs="+", help="rename the copies, and their symbols and those of these stand-ins"
    )
    parser.add_argument("--notices", type=Path, required=True, help="the folder for the licences")
    parser.add_argument("--compiled-in", nargs="+", default=[], help="further packages whose licences it gets")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    folder: Path = arguments.folder
    replacements = dict(pair.split("=") for pair in arguments.replace)
    bundler = Bundler(arguments.environment / "lib", replacements, arguments.patchelf, arguments.nm, arguments.strip)
    folder.mkdir(parents=True, exist_ok=True)
    stand_ins = [folder / name for name in set(replacements.values()) if (folder / name).exists()]

    names = bundler.loaded_by(arguments.files)
    new_names = {name: name.replace("lib", "libdodiff_", 1) if arguments.private else name for name in names}
    copies = [folder / name for name in new_names.values()]
    for name, copy in zip(names, copies, strict=True):
        # A program may have the earlier copy mapped.
        copy.unlink(missing_ok=True)
        shutil.copy(bundler.libraries / name, copy)
    for file in [*arguments.files, *stand_ins, *copies]:
        bundler.relink(file, new_names, [folder, *arguments.search])
    if arguments.private:
        for copy in copies:
            output_of(bundler.patchelf, "--set-soname", copy.name, copy)
        bundler.rename_symbols([*copies, *(folder / name for name in arguments.private)], arguments.files)
    write_notices(arguments.environment, [f"lib/{name}" for name in names], arguments.compiled_in, arguments.notices)


if __name__ == "__main__":
    main()
