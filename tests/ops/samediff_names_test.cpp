// Holds docs/samediff.md to the list of SameDiff's op names and to the rows that test them.

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tests/ops/trial.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// From names such as "nn.relu" and "math.abs" to the functions that would have them: "nn::relu" and "abs".
std::map<std::string, std::string> samediffNames() {
  std::istringstream words(readFile(sourceFolder() / "tests/ops/samediff_names.txt"));
  std::map<std::string, std::string> names;
  std::string space;
  for (std::string word; words >> word;) {
    if (word.ends_with(':')) {
      space = word.substr(0, word.size() - 1);
    } else {
      names[space + '.' + word] = space == "base" || space == "math" ? word : space + "::" + word;
    }
  }
  return names;
}

/// The names in the first column of the table under this heading.
std::set<std::string> listedUnder(const std::string& page, const std::string& heading) {
  const size_t start = page.find("\n### " + heading + '\n');
  REQUIRE(start != std::string::npos);
  std::set<std::string> names;
  std::istringstream lines(page.substr(start, page.find("\n#", start + 1) - start));
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("| `")) continue;
    std::istringstream cell(line.substr(0, line.find('|', 1)));
    for (std::string name; std::getline(cell, name, '`') && std::getline(cell, name, '`');) names.insert(name);
  }
  return names;
}

const std::vector<Case>& rows() { return std::ranges::find(caseTables(), "samediff", &Table::family)->rows; }

bool hasTestedValues(const std::string& function) {
  return std::ranges::any_of(rows(), [&](const Case& row) { return row.name == function && !row.values.empty(); });
}

}  // namespace

TEST_CASE("each of SameDiff's names has a row, or docs/samediff.md says what to use", "[samediff-names]") {
  const std::string page = readFile(sourceFolder() / "docs/samediff.md");
  const std::set<std::string> respelled = listedUnder(page, "Spelled otherwise");
  const std::set<std::string> missing = listedUnder(page, "Missing");
  const std::map<std::string, std::string> names = samediffNames();
  REQUIRE(names.size() == 344);

  size_t working = 0;
  for (const auto& [name, function] : names) {
    if (respelled.contains(name) || missing.contains(name)) continue;
    INFO(name);
    CHECK(hasTestedValues(function));
    ++working;
  }
  CHECK(working >= 320);
  CHECK(working + respelled.size() + missing.size() == names.size());
  CHECK_THAT(page, Catch::Matchers::ContainsSubstring(fmt::format("{} of SameDiff's 344 op names", working)));
}

// The case table passes over the gradients of a row in which an op has no rule.
TEST_CASE("each of SameDiff's ops from floats to floats is differentiable", "[samediff-names]") {
  const auto hasFloats = [](const Variables& values) {
    return std::ranges::any_of(values, isFloat, &SDVariable::dataType);
  };
  for (const Case& row : rows()) {
    const Trial trial(row, smallInputs(row));
    INFO(row.describe());
    if (hasFloats(trial.function().inputs) && hasFloats(trial.function().outputs))
      CHECK(isDifferentiable(trial.function()));
  }
}

TEST_CASE("indexing keeps the names of sizes", "[samediff-names]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 5, 4});
  CHECK(get(x, {SDIndex::all(), SDIndex::interval(1, 3).inclusive(), SDIndex::point(0)}).getShape() ==
        Shape{"batch", 3});
  CHECK(slice(x, {0, 2}, {-1, 2}).getShape() == Shape{"batch", 2, 4});
  CHECK(repeat(x, 2, 1).getShape() == Shape{"batch", 10, 4});
}

TEST_CASE("the model of docs/samediff.md learns", "[samediff-names]") {
  const Tensor points = f32({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1});
  const Tensor classes = f32({4, 2}, {1, 0, 0, 1, 0, 1, 1, 0});

  SameDiff sd;
  auto in = sd.placeHolder("in", DType::f32, {"batch", 2});
  auto label = sd.placeHolder("label", DType::f32, {"batch", 2});
  auto w0 = sd.var("w0", DType::f32, {2, 8}, init::xavier());
  auto b0 = sd.var("b0", DType::f32, {8});
  auto w1 = sd.var("w1", DType::f32, {8, 2}, init::xavier());
  auto logits = mmul(nn::tanh(mmul(in, w0) + b0), w1);
  nn::softmax(logits).rename("out");
  sd.addLossVariable(loss::softmaxCrossEntropy(label, logits));
  sd.setTrainingConfig({.updater = Adam{.learningRate = 0.05}});
  sd.fit({{"in", points}, {"label", classes}}, 100);
  CHECK_THAT(sd.outputSingle({{"in", points}}, "out"), CloseTo(classes, {.absolute = 0.05}));
}
