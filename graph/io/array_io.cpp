#include <dodiff/array_io.h>

#include "graph/io/files.h"
#include "graph/io/npy.h"
#include "graph/io/npz.h"
#include "graph/io/onnx_tensor.h"
#include "graph/io/safetensors.h"
#include "graph/tensor/chunks.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;

/// Each kind has a format of NumPy's and one other. Throws if the extension is of neither.
bool isNumPy(FileKind kind, const fs::path& path) {
  checkExtension(kind, path);
  return extensionOf(path) == ".npy" || extensionOf(path) == ".npz";
}

}  // namespace

Tensor loadArray(const fs::path& path) {
  return withPath(path, [&] { return isNumPy(FileKind::array, path) ? loadNpy(path) : loadOnnxTensor(path); });
}

void saveArray(const Tensor& array, const fs::path& path) {
  withPath(path, [&] { isNumPy(FileKind::array, path) ? saveNpy(array, path) : saveOnnxTensor(array, path); });
}

TensorMap loadArrays(const fs::path& path, const LoadOptions& options) {
  SkippedArrays skipped;
  return loadArrays(path, options, skipped);
}

TensorMap loadArrays(const fs::path& path, const LoadOptions& options, SkippedArrays& skipped) {
  return withPath(
      path, [&] { return isNumPy(FileKind::arrays, path) ? loadNpz(path, skipped) : loadSafetensors(path, options); });
}

void saveArrays(const TensorMap& arrays, const fs::path& path) {
  withPath(path, [&] {
    isNumPy(FileKind::arrays, path) ? saveNpz(arrays, path) : saveSafetensors(asLazyArrays(arrays), path);
  });
}

Tensor convertArray(const Tensor& array, DType dtype, const std::string& name) {
  checkConvertible(array, dtype, name);
  return array.castTo(dtype);
}

}  // namespace dodiff
