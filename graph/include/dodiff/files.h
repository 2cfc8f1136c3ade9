#pragma once

// What all loading and saving has in common. Each error begins with the path.
//
// A save replaces its file in one step, and returns once the new one is on the disk. After an error, a kill or a full
// disk, the earlier file is whole. The new one has its permissions. Symbolic links are followed.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include <dodiff/dim.h>
#include <dodiff/export.h>

namespace dodiff {

struct LoadOptions {
  /// Maps the tensors of .ddg and .safetensors files and ONNX's external data into memory, and does not read them or
  /// verify their checksums. Processes then share them, and they may be larger than the memory. While they live, their
  /// file may be replaced, as by a save, but writing to it in place changes them or ends the process with SIGBUS.
  bool memoryMap = false;
  /// For a model: shapes that its inputs get in place of the file's, by name. A size that the exporter has fixed may
  /// become a name, such as "batch".
  std::map<std::string, Shape> shapes{};
};

struct SaveOptions {
  /// For .onnx: the opset, from 7 to 27. A save throws if it cannot express some nodes. By default it is that of the
  /// file that the model came from, or else 20; or the lowest later one that expresses them all.
  std::optional<int64_t> opset{};
};

/// What a file holds, which decides the extensions that it may have.
enum class FileKind : uint8_t {
  model,       ///< For `SameDiff::save`.
  checkpoint,  ///< For `SameDiff::saveCheckpoint`.
  array,       ///< For `saveArray`.
  arrays,      ///< For `saveArrays`.
  text,        ///< For `saveText`.
};

/// Throws the error that a save would give for this path, such as for an unknown extension, a missing folder or a
/// read-only file. It leaves the file as it is, so call it before long work.
DODIFF_API void checkSavePath(const std::filesystem::path& path, FileKind kind = FileKind::model);

/// Saves a drawing, a trace or any other text. Unlike other saves, it also takes a pipe or device, such as /dev/stdout.
DODIFF_API void saveText(std::string_view text, const std::filesystem::path& path);

}  // namespace dodiff
