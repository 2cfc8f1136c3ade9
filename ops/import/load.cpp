#include "ops/import/load.h"

#include <array>

#include "graph/io/files.h"
#include "graph/io/graph_file.h"
#include "ops/custom_ops.h"
#include "ops/onnx/import.h"

namespace dodiff {
namespace {

using namespace std::string_view_literals;

/// A kind of file that people take for a model which dodiff can read.
struct Impostor {
  size_t offset;
  std::string_view magic;
  std::string_view explanation;
};

constexpr std::string_view kCheckpoint =
    "a PyTorch checkpoint or another pickle; load it in PyTorch and write ONNX with torch.onnx.export";
constexpr std::string_view kWebPage = "a web page; download the file itself, not the page that shows it";

constexpr std::array kImpostors = {
    Impostor{0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    Impostor{0, "\x80\x02", kCheckpoint},
    Impostor{0, "\x80\x03", kCheckpoint},
    Impostor{0, "\x80\x04", kCheckpoint},
    Impostor{0, "\x80\x05", kCheckpoint},
    Impostor{0, "\x89HDF", "an HDF5 file, as Keras writes; convert it to ONNX with tf2onnx"},
    Impostor{0, "GGUF", "a GGUF file, which holds weights but no graph; use the model's ONNX export"},
    Impostor{0, "\x93NUMPY", "a NumPy array; read it with loadArray, or feed it with --input"},
    Impostor{0, "\x1f\x8b", "compressed with gzip; unpack it first"},
    Impostor{0, "<!doctype", kWebPage},
    Impostor{0, "<!DOCTYPE", kWebPage},
    Impostor{0, "<html", kWebPage},
    Impostor{4, "TFL3", "a TensorFlow Lite model; convert it to ONNX with tf2onnx"},
    Impostor{4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"},
    Impostor{4, "\0\0\0\0{"sv, "in safetensors, which holds weights but no graph; use the model's ONNX export"},
};

/// A zip archive begins with the name of its first member.
std::string_view explainArchive(std::string_view start) {
  const auto holds = [&](std::string_view name) { return start.find(name) != std::string_view::npos; };
  if (holds("/data.pkl") || holds("/data/")) return kCheckpoint;
  if (holds("metadata.json")) return "a Keras archive; write ONNX with model.export(path, format=\"onnx\")";
  if (holds(".npy")) return "an archive of NumPy arrays; read it with loadArrays, or feed it with --input";
  return "a zip archive; unpack it first";
}

void refuseImpostors(std::string_view bytes) {
  constexpr size_t kLongestMemberHeader = 512;
  if (bytes.starts_with("PK\3\4")) fail("the file is {}", explainArchive(bytes.substr(0, kLongestMemberHeader)));
  for (const auto& [offset, magic, explanation] : kImpostors) {
    if (bytes.size() >= offset && bytes.substr(offset).starts_with(magic)) fail("the file is {}", explanation);
  }
}

bool isOnnx(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = asText(file.bytes());
  if (bytes.empty()) fail("the file is empty");
  refuseImpostors(bytes);
  if (isModelExtension(extensionOf(path))) return false;
  // An ONNX model begins with its field 1, the version.
  if (extensionOf(path) == ".onnx" || bytes.starts_with('\x08')) return true;
  fail("the file is not in ONNX, and its name does not end in .ddg, .txtpb or .json");
}

}  // namespace

Model loadAnyModel(const std::filesystem::path& path) {
  if (!withPath(path, [&] { return isOnnx(path); })) return loadModel(path, registeredOps());
  return withPath(path, [&] { return importOnnx(path); });
}

}  // namespace dodiff
