#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace dodiff::test {

struct Outcome {
  /// As a shell reports it: 127 if there is no such program, and above 128 after a signal.
  int status = 0;
  std::string out;
  std::string err;
};

/// Runs a program in a folder, with no input, and waits for it.
Outcome runProgram(const std::vector<std::string>& command, const std::filesystem::path& folder = ".");

std::vector<std::string> linesOf(const std::string& text);

}  // namespace dodiff::test
