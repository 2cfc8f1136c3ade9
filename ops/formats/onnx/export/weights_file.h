#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "graph/io/weights.h"

namespace dodiff::onnx_export {

/// The file beside a model that holds its external data, such as "model.onnx.0123456789abcdef.weights".
///
/// A copy of an earlier model may name any such file, so none is ever removed or overwritten. The name follows from the
/// contents, so saving the same weights again takes no more room.
class WeightsFile {
 public:
  /// Writes the weights under a temporary name, with the model's permissions, unless the folder has them already.
  WeightsFile(const WeightsWriter& weights, const std::filesystem::path& model);

  std::string name() const { return path_.filename(); }
  void commit();

 private:
  std::filesystem::path path_;
  std::optional<AtomicFile> file_;
};

}  // namespace dodiff::onnx_export
