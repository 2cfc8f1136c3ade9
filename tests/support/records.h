#pragma once

// Reference results from other programs, as tests/peers/records.py writes them: a JSON object on each line.

#include <sstream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace dodiff::test {

/// `path` is relative to the source tree.
inline std::vector<nlohmann::json> readRecords(const std::string& path) {
  std::vector<nlohmann::json> records;
  std::istringstream lines(readFile(sourceFolder() / path));
  for (std::string line; std::getline(lines, line);) records.push_back(nlohmann::json::parse(line));
  return records;
}

inline Tensor recordedTensor(const nlohmann::json& record) {
  return tensorOf(parseDType(record.at("type").get<std::string>()), record.at("shape").get<Sizes>(),
                  record.at("values").get<std::vector<double>>());
}

}  // namespace dodiff::test
