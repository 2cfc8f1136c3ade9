#include "tests/ops/formats/onnx/suite.h"

#include <algorithm>

#include <fmt/format.h>

#include <dodiff/array_io.h>

#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

namespace fs = std::filesystem;

fs::path suiteFolder() { return DODIFF_ONNX_SUITE; }

Tensor loadData(const std::string& name, std::string_view kind, size_t index) {
  return loadArray(suiteFolder() / name / "test_data_set_0" / fmt::format("{}_{}.pb", kind, index));
}

/// The suite's own is 1e-3 and 1e-7, but it computed halves step by step, and f32 in another order.
Tolerance suiteTolerance(DType dtype) {
  if (dtype == DType::bf16) return {3e-2, 8e-3};
  return dtype == DType::f16 ? Tolerance{4e-3, 1e-3} : Tolerance{1e-3, 1e-5};
}

}  // namespace

fs::path suiteModel(const std::string& name) { return suiteFolder() / name / "model.onnx"; }

std::vector<std::string> suiteCaseNames() {
  std::vector<std::string> names;
  for (const fs::path& path : fs::recursive_directory_iterator(suiteFolder())) {
    if (path.filename() == "model.onnx") names.push_back(path.parent_path().lexically_relative(suiteFolder()));
  }
  std::ranges::sort(names);
  return names;
}

SuiteCase::SuiteCase(const std::string& name) : model(SameDiff::load(suiteModel(name))) {
  for (const SDVariable& input : model.inputs()) feeds.emplace(input.name(), loadData(name, "input", feeds.size()));
  expected.resize(model.outputs().size());
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = loadData(name, "output", i);
}

std::string SuiteCase::differenceOf(const SameDiff& other) const {
  const std::vector<SDVariable> outputs = other.outputs();
  const TensorMap results = other.output(feeds, outputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string name = outputs.at(i).name();
    const std::string found = difference(results.at(name), expected[i], suiteTolerance(expected[i].dataType()));
    if (!found.empty()) return fmt::format("{}: {}", name, found);
  }
  return "";
}

}  // namespace dodiff::test
