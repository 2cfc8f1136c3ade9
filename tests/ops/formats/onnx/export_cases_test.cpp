// Puts the case table and ONNX's suite through the export.

#include <set>

#include <catch2/catch_test_macros.hpp>

#include "graph/copy.h"
#include "graph/io/files.h"
#include "graph/io/onnx_tensor.h"
#include "graph/walk.h"
#include "ops/formats/onnx/export/rows.h"
#include "ops/support/registry.h"
#include "tests/ops/checks.h"
#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/suite.h"
#include "tests/ops/trial.h"
#include "tests/support/files.h"
#include "tests/support/transforms.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

const std::set<std::string> kWithoutStandardForm = {
    "beta_density",
    "betainc",
    "cholesky",
    "cholesky_backward",
    "eig",
    "eigh",
    "gamma_density",
    "igamma",
    "igammac",
    "logdet",
    "lu",
    "pinv",
    "polygamma",
    "qr",
    "roi_argmax",
    "solve",
    "svd",
    "triangular_solve",
};

bool needsOp(const Graph& graph, const std::function<bool(const std::string&)>& matches) {
  return anyNode(extractWithFeeds(graph, graph.outputs()),
                 [&](const Graph&, const Node& node) { return matches(node.op->name); });
}

/// A model with feeds, and its results in the order of its outputs.
struct Example {
  Graph& graph() const { return Graph::of(model.outputs()[0]); }
  bool drawsNumbers() const {
    return needsOp(graph(), [](const std::string& op) { return op == "random_uniform"; });
  }
  bool mayBeRefused() const {
    return needsOp(graph(), [](const std::string& op) { return kWithoutStandardForm.contains(op); });
  }

  std::string name;
  const SameDiff& model;
  TensorMap feeds;
  std::vector<Tensor> results;
  /// The lowest opset to try. Absent for the default.
  std::optional<int64_t> opset;
};

/// Gets an example and the checked file that it was exported to.
using Visitor = std::function<void(const Example&, const fs::path&)>;

void visitExport(const Example& example, const fs::path& path, const Visitor& visit) {
  try {
    example.opset ? saveFromOpset(example.model, path, *example.opset) : example.model.save(path);
  } catch (const Error&) {
    if (example.mayBeRefused()) return;
    throw;
  }
  expectValidOnnx(path);
  visit(example, path);
}

void visitFunction(const std::string& name, const Trial& trial, Function function, const fs::path& path,
                   const Visitor& visit, std::optional<int64_t> opset = {}) {
  for (SDVariable& output : function.outputs) output = identity(output);
  const Example example{name, trial.sameDiff(), function.feeds(), function.evaluate(), opset};
  INFO(example.name);
  CHECK_NOTHROW(visitExport(example, path, visit));
}

void visitRow(const Case& row, DType dtype, Declaration declaration, const fs::path& path, const Visitor& visit) {
  const Trial trial(row, retyped(row, smallInputs(row), dtype), declaration);
  const std::string sizes = declaration == Declaration::numbers ? "fixed" : "free";
  visitFunction(fmt::format("{}, in {} with {} sizes", row.describe(), dtype, sizes), trial, trial.withGradients(),
                path, visit);
}

void visitTable(const Table& table, const Visitor& visit) {
  const ScratchFolder folder;
  for (const Case& row : table.rows) {
    if (row.outcome != Case::Outcome::runs) continue;
    visitRow(row, DType::f32, Declaration::numbers, folder / "row.onnx", visit);
    for (const DType dtype : floatTypesOf(row))
      visitRow(row, dtype, Declaration::nameForEachAxis, folder / "row.onnx", visit);
  }
}

/// Each row without its gradients, most of which need a late opset. Of the opsets, it gets every `stride`th.
void visitInOpsets(size_t stride, const Visitor& visit) {
  // Those in which ops have changed, and a late one that ONNX Runtime has.
  const std::vector<int64_t> opsets = {7, 8, 9, 10, 11, 12, 13, 15, 17, 18, 19, 25};
  const ScratchFolder folder;
  size_t count = 0;
  for (const Table& table : caseTables()) {
    for (const Case& row : table.rows) {
      if (row.outcome != Case::Outcome::runs) continue;
      for (size_t i = ++count % stride; i < opsets.size(); i += stride) {
        const bool isFixed = ((count / stride) + i) % 2 == 0;
        const Trial trial(row, smallInputs(row), isFixed ? Declaration::numbers : Declaration::nameForEachAxis);
        const std::string name =
            fmt::format("{}, from opset {} with {} sizes", row.describe(), opsets[i], isFixed ? "fixed" : "free");
        visitFunction(name, trial, trial.function(), folder / "row.onnx", visit, opsets[i]);
      }
    }
  }
}

/// Absent for a case that does not run. The test of the suite knows which may.
std::optional<std::pair<SuiteCase, std::vector<Tensor>>> runSuiteCase(const std::string& name) try {
  SuiteCase suiteCase(name);
  suiteCase.model.setCompileOptions({.optimize = false});
  const TensorMap named = suiteCase.model.output(suiteCase.feeds, suiteCase.model.outputs());
  const auto results = mapped(suiteCase.model.outputs(), [&](const SDVariable& x) { return named.at(x.name()); });
  return std::pair(std::move(suiteCase), results);
} catch (const Error&) {
  return std::nullopt;
}

void visitSuite(const Visitor& visit, std::optional<int64_t> opset = {}) {
  const ScratchFolder folder;
  size_t count = 0;
  for (const std::string& name : suiteCaseNames()) {
    const auto found = runSuiteCase(name);
    if (!found) continue;
    INFO(name);
    CHECK_NOTHROW(
        visitExport({name, found->first.model, found->first.feeds, found->second, opset}, folder / "case.onnx", visit));
    ++count;
  }
  CHECK(count > 1400);
}

void expectSameAfterImport(const Example& example, const fs::path& path) {
  SameDiff imported = SameDiff::load(path);
  imported.setCompileOptions({.optimize = false});
  TensorMap feeds;
  for (const SDVariable& input : imported.inputs()) feeds[input.name()] = example.feeds.at(input.name());
  const TensorMap named = imported.output(feeds, imported.outputs());
  const auto results = mapped(example.model.outputs(), [&](const SDVariable& x) { return named.at(x.name()); });
  if (example.drawsNumbers()) {
    if (mapped(results, Type::of) != mapped(example.results, Type::of)) fail("the results have other types");
    return;
  }
  expectAgreement(results, example.results, mapped(feeds, [](const auto& feed) { return feed.second; }));
}

}  // namespace

TEST_CASE("every op has an export row, or is known to have no standard form", "[export]") {
  for (const auto& [name, op] : builtinOps().all()) {
    INFO("the op " << name);
    CHECK(onnx_export::rows().has(*op) != kWithoutStandardForm.contains(name));
  }
  for (const std::string& name : kWithoutStandardForm) CHECK(builtinOps().find(name) != nullptr);
}

TEST_CASE("ops give the same after export and import", "[cases][export]") {
  for (const Table& table : caseTables()) {
    DYNAMIC_SECTION(table.family) { visitTable(table, expectSameAfterImport); }
  }
}

TEST_CASE("ops give the same in other opsets", "[cases][export]") { visitInOpsets(12, expectSameAfterImport); }

TEST_CASE("ops and ONNX's suite give the same in all opsets", "[.all-opsets]") {
  visitInOpsets(1, expectSameAfterImport);
  for (const int64_t opset : {7, 11, 13, 17}) {
    INFO("from opset " << opset);
    visitSuite(expectSameAfterImport, opset);
  }
}

TEST_CASE("ops' tangents, mapped over a batch, give the same after export and import", "[cases][export]") {
  const ScratchFolder folder;
  for (const Table& table : caseTables()) {
    for (const Case& row : table.rows) {
      if (row.outcome != Case::Outcome::runs) continue;
      const Trial trial(row, smallInputs(row), Declaration::nameForEachSize);
      if (!isDifferentiable(trial.function())) continue;
      const Function tangent = tangentOf(trial.function());
      const Batch batch = batchOf(tangent, std::vector(tangent.inputs.size(), true));
      visitFunction(row.describe(), trial, batch.function, folder / "row.onnx", expectSameAfterImport);
    }
  }
}

TEST_CASE("the cases of ONNX's suite give the same after export and import", "[onnx-suite][export]") {
  visitSuite(expectSameAfterImport);
}

// tests/peers/export_test.py runs this, and then ONNX Runtime.
TEST_CASE("write all exports to build/exports, with their feeds and results", "[.write-exports]") {
  const fs::path root = buildFolder() / "exports";
  fs::remove_all(root);
  size_t count = 0;
  const Visitor keep = [&](const Example& example, const fs::path& path) {
    const fs::path folder = root / std::to_string(count++);
    fs::create_directories(folder);
    fs::copy(path, folder / "model.onnx");
    writeFile(folder / "name.txt", example.name);
    for (size_t i = 0; const SDVariable& input : SameDiff::load(path).inputs()) {
      saveOnnxTensor(example.feeds.at(input.name()), folder / fmt::format("input_{}.pb", i++));
    }
    for (size_t i = 0; i < example.results.size() && !example.drawsNumbers(); ++i) {
      saveOnnxTensor(example.results[i], folder / fmt::format("output_{}.pb", i));
    }
  };
  for (const Table& table : caseTables()) visitTable(table, keep);
  visitInOpsets(4, keep);
  // Some cases are of an opset that the runtime does not have yet.
  visitSuite(keep, onnx_export::kOpset);
}
