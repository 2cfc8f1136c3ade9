#include "ops/formats/onnx/export/export.h"

#include "graph/io/files.h"
#include "ops/formats/onnx/export/exporter.h"
#include "ops/formats/onnx/export/model_file.h"

namespace dodiff {

void exportOnnx(const Graph& graph, const std::filesystem::path& path) {
  withPath(path, [&] { onnx_export::writeModel(onnx_export::Exporter(graph).run(), path); });
}

}  // namespace dodiff
