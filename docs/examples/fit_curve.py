"""From Python, through ctypes: the same as fit_curve.c. Arrays pass through DLPack, which needs NumPy 2.1.

usage: python fit_curve.py PREFIX/lib/libdodiff.so curve.txtpb
"""

import sys
from ctypes import CDLL, Structure, byref, c_char_p, c_double, c_int64, c_size_t, c_void_p, py_object, pythonapi
from typing import Any

import numpy as np

GRADIENT = 1
# DLPack's names for a capsule, before and after a consumer has taken its array.
UNUSED, USED = b"dltensor_versioned", b"used_dltensor_versioned"
pythonapi.PyCapsule_GetPointer.restype = c_void_p
pythonapi.PyCapsule_New.restype = py_object


class NamedTensor(Structure):
    _fields_ = (("name", c_char_p), ("tensor", c_void_p))


class Exported:
    """What `from_dlpack` of NumPy or PyTorch takes, once."""

    def __init__(self, array: c_void_p) -> None:
        self.array = array

    def __dlpack__(self, **_: object) -> object:
        return pythonapi.PyCapsule_New(self.array, UNUSED, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


class Dodiff:
    def __init__(self, path: str) -> None:
        self.library = CDLL(path)
        self.library.dodiff_last_error.restype = c_char_p

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.library, f"dodiff_{function}")(*arguments) != 0:
            raise RuntimeError(self.library.dodiff_last_error().decode(errors="replace"))

    def make(self, function: str, *arguments: object) -> c_void_p:
        """Calls a function whose last argument gets a pointer."""
        result = c_void_p()
        self.call(function, *arguments, byref(result))
        return result

    def take(self, array: Any) -> c_void_p:
        capsule = py_object(array.__dlpack__(max_version=(1, 0)))
        tensor = self.make("tensor_from_dlpack", c_void_p(pythonapi.PyCapsule_GetPointer(capsule, UNUSED)))
        pythonapi.PyCapsule_SetName(capsule, USED)
        return tensor

    def call_with(self, function: str, handle: c_void_p, arrays: dict[str, Any], *rest: object) -> None:
        """Calls a function that takes named tensors after its handle."""
        named = (NamedTensor * len(arrays))()
        try:
            for item, (name, array) in zip(named, arrays.items(), strict=True):
                item.name, item.tensor = name.encode(), self.take(array)
            self.call(function, handle, named, c_size_t(len(named)), *rest)
        finally:
            for item in named:
                self.call("release", c_void_p(item.tensor))

    def run(self, executable: c_void_p, inputs: dict[str, Any], output: str) -> Exported:
        result = NamedTensor(output.encode())
        self.call_with("executable_run", executable, inputs, byref(result), c_size_t(1), None)
        array = self.make("tensor_to_dlpack", c_void_p(result.tensor))
        self.call("release", c_void_p(result.tensor))
        return Exported(array)


def texts(*items: str) -> object:
    return (c_char_p * len(items))(*(item.encode() for item in items))


def main(library: str, path: str) -> None:
    dodiff = Dodiff(library)
    model = dodiff.make("model_load", path.encode(), None)

    x = np.linspace(-2, 2, 200, dtype=np.float32).reshape(-1, 1)
    loss = c_double()
    dodiff.call("model_set_loss", model, b"loss")
    dodiff.call("model_configure_training", model, texts("updater.learningRate"), texts("0.01"), c_size_t(1))
    dodiff.call_with("model_fit", model, {"x": x, "target": np.sin(x)}, c_int64(500), None, byref(loss))

    dodiff.call("model_differentiate", model, GRADIENT, b"y", texts("x"), texts("slope"), c_size_t(1))
    executable = dodiff.make("executable_create", model, texts("slope"), c_size_t(1))
    slope = np.from_dlpack(dodiff.run(executable, {"x": x[50:150]}, "slope"))
    dodiff.call("release", executable)
    dodiff.call("release", model)

    error = np.abs(slope - np.cos(x[50:150])).max()
    print(f"loss {loss.value:.2g}; the slope is within {error:.2g} of the cosine")
    sys.exit(0 if error < 0.05 else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
