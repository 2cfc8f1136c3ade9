// docs/ops.md is generated here. To renew it: build/bin/dodiff-tests "[write-op-list]"

#include <fmt/ranges.h>

#include "graph/io/files.h"
#include "ops/formats/onnx/translators/containers.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/formats/samediff/translators.h"
#include "ops/formats/tensorflow/translators.h"
#include "ops/support/registry.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr std::string_view kIntroduction = R"(# Ops

The ops that a graph's nodes can have, under the names that files, dumps and profiles use. Most builder functions and
most imported ops are made of a few of them. A gradient of *zero* marks an op that is piecewise constant.
`build/bin/dodiff-tests "[write-op-list]"` generates this page.

| Op | Gradient | Does the main work of, in ONNX | In TensorFlow |
| --- | --- | --- | --- |
)";

std::string_view gradientOf(const OpDef& op) { return op.traits.zeroGradient ? "zero" : op.doDiff ? "yes" : "no"; }

std::vector<std::string> namesFor(const Translators& table, const std::string& op) {
  std::vector<std::string> names;
  for (const auto& [name, row] : table.rows()) {
    if (row.op == op) names.push_back(name);
  }
  return names;
}

std::vector<std::string> onnxNamesFor(const std::string& op) {
  std::vector<std::string> names = namesFor(onnx_ops::translators(), op);
  for (const auto& [name, row] : onnx_ops::containerOps()) {
    if (row.op == op) names.push_back(name);
  }
  return names;
}

/// Wrapped to the width of the other pages.
std::string paragraph(const std::vector<std::string>& names) {
  std::string text;
  for (size_t column = 0; const std::string& name : names) {
    if (column > 0) text += column + name.size() > 117 ? ",\n" : ", ";
    column = (text.ends_with('\n') ? 0 : column) + name.size() + 2;
    text += name;
  }
  return text + ".\n";
}

std::string opList() {
  std::string page(kIntroduction);
  for (const auto& [name, op] : builtinOps().all()) {
    page += fmt::format("| `{}` | {} | {} | {} |\n", name, gradientOf(*op), fmt::join(onnxNamesFor(name), ", "),
                        fmt::join(namesFor(tensorflow::translators(), name), ", "));
  }
  std::vector<std::string> saved;
  for (const auto& row : nd4j::translators().rows()) saved.push_back(row.first);
  return page + "\n## Other ONNX ops\n\nThese are made of several ops:\n\n" + paragraph(onnxNamesFor("")) +
         "\nAny other op that the standard defines by a function is expanded from that function.\n"
         "\n## Other TensorFlow ops\n\nPlaceholder, While and StatelessWhile, and these:\n\n" +
         paragraph(namesFor(tensorflow::translators(), "")) +
         "\n## Ops in SameDiff's files\n\nUnder the names that [the files](samediff-files.md) store:\n\n" +
         paragraph(saved);
}

}  // namespace

TEST_CASE("each translator names an op that exists", "[op-list]") {
  for (const Translators* table : {&onnx_ops::translators(), &tensorflow::translators(), &nd4j::translators()}) {
    for (const auto& [name, row] : table->rows()) {
      INFO(name << " names " << row.op);
      CHECK((row.op.empty() || builtinOps().find(row.op) != nullptr));
    }
  }
}

TEST_CASE("docs/ops.md lists what the registries hold", "[op-list]") {
  CHECK(readFile(sourceFolder() / "docs/ops.md") == opList());
}

TEST_CASE("write docs/ops.md", "[.][write-op-list]") {
  REQUIRE_NOTHROW(writeFile(sourceFolder() / "docs/ops.md", opList()));
}
