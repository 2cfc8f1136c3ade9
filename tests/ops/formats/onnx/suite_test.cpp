#include "tests/ops/formats/onnx/suite.h"

#include <algorithm>
#include <set>

#include <fnmatch.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/process.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

constexpr std::string_view kWrongAnswer = "other values";

/// A line of expected_failures.txt.
struct Failure {
  std::string pattern;
  std::string message;
};

std::vector<Failure> expectedFailures() {
  std::vector<Failure> failures;
  for (const std::string& line : linesOf(readFile(sourceFolder() / "tests/ops/formats/onnx/expected_failures.txt"))) {
    if (line.empty() || line.starts_with('#')) continue;
    const size_t gap = line.find(' ');
    failures.push_back({line.substr(0, gap), line.substr(line.find_first_not_of(' ', gap))});
  }
  return failures;
}

/// Empty if the case passes optimized, op by op, and after a trip through a .ddg file.
std::string faultOf(const std::string& name, const ScratchFolder& folder) try {
  const SuiteCase suiteCase(name);
  std::string found = suiteCase.differenceOf(suiteCase.model);
  if (found.empty()) {
    suiteCase.model.save(folder / "model.ddg");
    SameDiff saved = SameDiff::load(folder / "model.ddg");
    saved.setCompileOptions({.optimize = false});
    found = suiteCase.differenceOf(saved);
  }
  return found.empty() ? found : std::string(kWrongAnswer) + " in " + found;
} catch (const Error& error) {
  return error.what();
}

}  // namespace

TEST_CASE("ONNX's backend suite passes, but for the failures that are listed", "[onnx-suite]") {
  const std::vector<Failure> failures = expectedFailures();
  const std::vector<std::string> names = suiteCaseNames();
  REQUIRE(names.size() > 1900);
  const ScratchFolder folder;
  std::set<std::string> used;
  for (const std::string& name : names) {
    INFO(name);
    const auto listed = std::ranges::find_if(
        failures, [&](const Failure& failure) { return fnmatch(failure.pattern.c_str(), name.c_str(), 0) == 0; });
    const std::string fault = faultOf(name, folder);
    if (listed == failures.end()) {
      if (!fault.empty()) FAIL_CHECK(fault);
    } else {
      CHECK_THAT(fault, ContainsSubstring(listed->message));
      used.insert(listed->pattern);
    }
  }
  for (const Failure& failure : failures) {
    INFO(failure.pattern);
    CHECK(used.contains(failure.pattern));
  }
}
