#include "ops/formats/load.h"

#include <array>

#include "graph/io/ddg_header.h"
#include "graph/io/graph_file.h"
#include "graph/io/input_file.h"
#include "ops/formats/common/custom_ops.h"
#include "ops/formats/onnx/import.h"
#include "ops/formats/samediff/import.h"
#include "ops/formats/tensorflow/import.h"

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
    Impostor{0, "SDNB", "in SameDiff's .sdnb container; load it in SameDiff and write a plain file with asFlatFile"},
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
std::string explainArchive(std::string_view start) {
  const auto holds = [&](std::string_view name) { return start.find(name) != std::string_view::npos; };
  if (holds("/data.pkl") || holds("/data/")) return std::string(kCheckpoint);
  if (holds("metadata.json") || holds("config.json")) return fmt::format("a Keras archive; {}", kHowToFreeze);
  if (holds(".sdnb")) return "SameDiff's .sdz archive; load it in SameDiff and write a plain file with asFlatFile";
  if (holds(".npy")) return "an archive of NumPy arrays; read it with loadArrays, or feed it with --input";
  return "a zip archive; unpack it first";
}

void refuseImpostors(std::string_view bytes) {
  constexpr size_t kLongestMemberHeader = 512;
  if (bytes.starts_with("PK\3\4")) fail("the file is {}", explainArchive(bytes.substr(0, kLongestMemberHeader)));
  if (bytes.starts_with("\x89HDF")) fail("the file is in HDF5, as Keras writes it; {}", kHowToFreeze);
  for (const auto& [offset, magic, explanation] : kImpostors) {
    if (bytes.size() >= offset && bytes.substr(offset).starts_with(magic)) fail("the file is {}", explanation);
  }
}

std::span<const std::byte> bytesOf(const std::string& contents) { return std::as_bytes(std::span(contents)); }

/// Such a file begins with a small 32-bit offset. The table that proves it may lie anywhere.
bool isSameDiff(const InputFile& file, std::string_view start) {
  return start.size() > 4 && start.substr(2, 2) == "\0\0"sv && looksLikeSameDiff(bytesOf(file.readAll()));
}

enum class Format : uint8_t { own, onnx, tensorFlow, sameDiff };

Format formatOf(const std::filesystem::path& path) {
  if (std::error_code ignored; exists(path / "saved_model.pb", ignored)) {
    fail("the folder is a SavedModel, which keeps its weights apart; {}", kHowToFreeze);
  }
  const InputFile file(path);
  const std::string start = file.readStart();
  if (start.empty()) fail("the file is empty");
  if (DdgHeader::isAtStartOf(start)) return Format::own;
  refuseImpostors(start);
  if (isSameDiff(file, start)) return Format::sameDiff;
  if (looksLikeTensorFlow(start)) return Format::tensorFlow;
  if (hasExtensionOf(FileKind::checkpoint, path)) return Format::own;
  // An ONNX model begins with its field 1, the version.
  if (extensionOf(path) == ".onnx" || start.starts_with('\x08')) return Format::onnx;
  fail(
      "the file is not in ONNX, not a TensorFlow graph and not a SameDiff model, and its name does not end in .ddg, "
      ".txtpb or .json");
}

}  // namespace

Model loadAnyModel(const std::filesystem::path& path, const LoadOptions& options) {
  const Format format = withPath(path, [&] { return formatOf(path); });
  if (format == Format::own) return loadModel(path, registeredOps(), options);
  return withPath(path, [&] {
    if (format == Format::sameDiff) return importSameDiff(bytesOf(InputFile(path).readAll()));
    return format == Format::onnx ? importOnnx(path, options) : importTensorFlow(path);
  });
}

}  // namespace dodiff
