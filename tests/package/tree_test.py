"""Checks the unpacked packages as a user on this system meets them. $PREFIX has the core, and $PREFIX-mpi both."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CORE = Path(os.environ["PREFIX"])
WITH_MPI = Path(f"{CORE}-mpi")
ENVIRONMENT = Path(os.environ["ENVIRONMENT"])
HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "docs/examples"


def run(*command, status=0, **variables):
    """Runs a command with nothing of the build's environment, and returns all that it prints."""
    settings = {"PATH": "/usr/bin:/bin", **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(list(map(str, command)), env=settings, text=True, capture_output=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def loaded_by(*files):
    listing = run("ldd", "-r", *files)
    assert not re.search("not found|undefined symbol", listing), listing
    return {Path(path).resolve() for path in re.findall(r"=> (.+) \(0x", listing)}


class Tree(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def build(self, compiler, source, *flags, package="dodiff", prefix=CORE):
        found = run(
            ENVIRONMENT / "bin/pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
        )
        program = self.scratch / "program"
        run(compiler, "-Wall", "-Wextra", "-Wpedantic", "-Werror", source, *shlex.split(found), *flags, "-o", program)
        return program

    def test_c_builds_through_pkg_config(self):
        for compiler in ("cc", "clang"):
            run(self.build(compiler, EXAMPLES / "fit_curve.c", "-std=c99", "-lm"), EXAMPLES / "curve.txtpb")

    def test_cpp_builds_through_pkg_config(self):
        program = self.build("g++", HERE / "main.cpp", "-std=c++20")
        assert "absent.npy" in run(program)
        assert not any(path.is_relative_to(ENVIRONMENT) for path in loaded_by(program))

    def test_python_calls_it_through_ctypes(self):
        run(sys.executable, "-B", EXAMPLES / "fit_curve.py", CORE / "lib/libdodiff.so", EXAMPLES / "curve.txtpb")

    def test_the_tools_print_and_report_errors(self):
        for tool in CORE.glob("bin/*"):
            assert re.search(r"\d+\.\d+", run(tool, "--version"))
        assert "mmul(x, w1)" in run(CORE / "bin/graph-dump", EXAMPLES / "curve.txtpb")
        assert "absent.ddg" in run(CORE / "bin/graph-run", "absent.ddg", status=1)

    def test_all_that_is_shipped_is_loaded_and_nothing_of_the_environment(self):
        loaded = loaded_by(*CORE.glob("bin/*"))
        assert {path.resolve() for path in CORE.glob("lib/**/*.so*")} <= loaded
        from_system = {path.name.partition(".so")[0] for path in loaded if not path.is_relative_to(CORE)}
        assert from_system <= {"libc", "libdl", "libm", "libpthread", "librt", "libgcc_s", "libstdc++"}
        assert not any(path.is_relative_to(ENVIRONMENT) for path in loaded)
        for path in [*WITH_MPI.glob("**/*.cmake"), *WITH_MPI.glob("**/*.pc")]:
            assert f"{ENVIRONMENT}/" not in path.read_text()

    def test_no_library_or_symbol_can_be_taken_for_one_of_the_host(self):
        for library in CORE.glob("lib/dodiff/*"):
            assert re.search(r"SONAME +libdodiff_", run("objdump", "-p", library))
            if library.name == "libdodiff_backports.so":
                continue
            rows = map(str.split, run("nm", "-D", "--defined-only", library).splitlines())
            exposed = [name for _, kind, name in rows if kind != "A" and ".dodiff" not in name]
            # Instances of the standard library's templates are the same everywhere.
            assert all(re.match(r"_Z(T[ISTV])?N?K?(S[tdios]|9__gnu_cxx)", name) for name in exposed), exposed

    def test_the_core_is_small(self):
        assert sum(path.lstat().st_size for path in CORE.rglob("*")) < 130e6

    def test_the_licences_come_along(self):
        works = ["onednn", "libprotobuf", "libabseil", "libonnx", "fmt", "libhwy", "libzip", "openblas", "xbyak"]
        for work in works:
            assert any((CORE / "share/licenses/dodiff" / work).iterdir())
            assert f"| {work} |" in (CORE / "share/licenses/dodiff/README.md").read_text()

    def test_mpi_is_a_package_of_its_own(self):
        train = ["bin/graph-train", EXAMPLES / "curve.txtpb", "--data", self.scratch / "data.npz", "--distributed"]
        run(sys.executable, "-c", f"import numpy; numpy.savez('{train[3]}', x=[[1.0]] * 4, target=[[2.0]] * 4)")
        assert "needs dodiff's MPI package" in run(CORE / train[0], *train[1:], "--loss", "loss", status=1)
        if not (WITH_MPI / "lib/libdodiff_mpi.so").exists():
            self.skipTest("dodiff was built without MPI")
        assert (WITH_MPI / "share/licenses/dodiff-mpi/openmpi").is_dir()
        assert set(WITH_MPI.resolve().glob("lib/dodiff-mpi/*")) <= loaded_by(WITH_MPI / "lib/libdodiff_mpi.so")
        mpirun = [ENVIRONMENT / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
        mpirun += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
        settings = {"HOME": self.scratch, "PRTE_MCA_plm_ssh_agent": "false"}
        run(*mpirun, WITH_MPI / train[0], *train[1:], "--loss", "loss", **settings)
        program = self.build("g++", HERE / "ranks.cpp", "-std=c++20", package="dodiff-mpi", prefix=WITH_MPI)
        assert "1 of 2" in run(*mpirun, program, **settings)


if __name__ == "__main__":
    unittest.main()
