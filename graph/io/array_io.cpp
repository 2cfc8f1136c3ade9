#include <array>
#include <vector>

#include <fmt/ranges.h>

#include <dodiff/array_io.h>

#include "graph/io/files.h"
#include "graph/io/npy.h"
#include "graph/io/npz.h"
#include "graph/io/onnx_tensor.h"
#include "graph/io/safetensors.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;

template <class Contents>
struct Format {
  std::string_view extension;
  Contents (*load)(const fs::path&);
  void (*save)(const Contents&, const fs::path&);
};

constexpr std::array kSingleFormats = {Format<Tensor>{".npy", loadNpy, saveNpy},
                                       Format<Tensor>{".pb", loadOnnxTensor, saveOnnxTensor}};
constexpr std::array kNamedFormats = {Format<TensorMap>{".npz", loadNpz, saveNpz},
                                      Format<TensorMap>{".safetensors", loadSafetensors, saveSafetensors}};

template <class Formats>
const Formats::value_type& formatOf(const fs::path& path, const Formats& formats, std::string_view contents) {
  std::vector<std::string_view> extensions;
  for (const auto& format : formats) {
    if (format.extension == extensionOf(path)) return format;
    extensions.push_back(format.extension);
  }
  fail("the name of a file with {} must end in {}", contents, fmt::join(extensions, " or "));
}

const Format<Tensor>& singleFormat(const fs::path& path) { return formatOf(path, kSingleFormats, "one array"); }
const Format<TensorMap>& namedFormat(const fs::path& path) { return formatOf(path, kNamedFormats, "named arrays"); }

}  // namespace

Tensor loadArray(const fs::path& path) {
  return withPath(path, [&] { return singleFormat(path).load(path); });
}

void saveArray(const Tensor& array, const fs::path& path) {
  withPath(path, [&] { singleFormat(path).save(array, path); });
}

TensorMap loadArrays(const fs::path& path) {
  return withPath(path, [&] { return namedFormat(path).load(path); });
}

void saveArrays(const TensorMap& arrays, const fs::path& path) {
  withPath(path, [&] { namedFormat(path).save(arrays, path); });
}

}  // namespace dodiff
