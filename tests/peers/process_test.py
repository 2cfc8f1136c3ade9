"""The installed library in one process with PyTorch and ONNX Runtime, loaded in each order."""

import itertools
import subprocess
import sys

import pytest

from tools import BUILD

EXAMPLES = BUILD.parent / "docs/examples"

PROGRAM = """
import ctypes, importlib, re, sys
examples, prefix, path, *order = sys.argv[1:]
library = f"{prefix}/lib/libdodiff.so"
for name in order:
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL) if name == "dodiff" else importlib.import_module(name)
sys.path.append(examples)
import numpy, onnxruntime, torch
from fit_curve import Dodiff

torch.set_num_threads(2)
x = torch.randn(8, 16, 32, 32)
net = torch.nn.Sequential(torch.nn.Conv2d(16, 48, 1), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(49152, 4))
torch.onnx.export(net, (x,), path, input_names=["x"], output_names=["y"], dynamo=False)
dodiff = Dodiff(library)
executable = dodiff.make("executable_create", dodiff.make("model_load", path.encode(), None), None, ctypes.c_size_t(0))
ours = torch.from_dlpack(dodiff.run(executable, {"x": x}, "y"))
torch.testing.assert_close(ours, net(x), atol=1e-4, rtol=1e-4)
numpy.testing.assert_allclose(ours, onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0], atol=1e-4)
assert torch.get_num_threads() == 2
mapped = set(re.findall(r"/\\S+", open("/proc/self/maps").read()))
assert len([file for file in mapped if "/libstdc++" in file]) == 1
assert all("/libdodiff" in file for file in mapped if file.startswith(prefix))
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    subprocess.run([BUILD.parent / "dev", "install", folder], check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("order", list(itertools.permutations(["dodiff", "torch", "onnxruntime"])), ids="-".join)
def test_shares_a_process(prefix, tmp_path, order):
    command = [sys.executable, "-B", "-c", PROGRAM, EXAMPLES, prefix, tmp_path / "net.onnx", *order]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
