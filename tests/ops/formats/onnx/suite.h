#pragma once

// ONNX's backend test suite, from the installed package.

#include <filesystem>
#include <string>
#include <vector>

#include <dodiff/samediff.h>

namespace dodiff::test {

/// Such as "node/test_abs", sorted.
std::vector<std::string> suiteCaseNames();
std::filesystem::path suiteModel(const std::string& name);

struct SuiteCase {
  /// Throws if the model or its data cannot be read.
  explicit SuiteCase(const std::string& name);

  /// Where the model's results differ from the expected ones, by the suite's tolerance. Empty if nowhere.
  std::string differenceOf(const SameDiff& other) const;

  SameDiff model;
  TensorMap feeds;
  std::vector<Tensor> expected;
};

}  // namespace dodiff::test
