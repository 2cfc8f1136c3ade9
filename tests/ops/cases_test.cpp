#include <catch2/catch_test_macros.hpp>

#include "ops/support/registry.h"
#include "tests/ops/checks.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Check = std::function<void(const Case&)>;

bool runs(const Case& row) { return row.outcome == Case::Outcome::runs; }
bool fails(const Case& row) { return !runs(row); }

void checkRows(const Table& table, bool (*applies)(const Case&), const Check& check) {
  for (const Case& row : table.rows) {
    if (!applies(row)) continue;
    INFO(row.describe());
    CHECK_NOTHROW(check(row));
  }
}

/// Each family is a section.
void checkAllRows(bool (*applies)(const Case&), const Check& check) {
  for (const Table& table : caseTables()) {
    DYNAMIC_SECTION(table.family) { checkRows(table, applies, check); }
  }
}

}  // namespace

TEST_CASE("ops give their known values and gradients", "[cases]") { checkAllRows(runs, checkKnownValues); }
TEST_CASE("ops give the same in every floating-point type", "[cases]") { checkAllRows(runs, checkFloatTypes); }
TEST_CASE("ops give the same when they are optimized", "[cases]") { checkAllRows(runs, checkOptimized); }
TEST_CASE("ops' gradients agree with finite differences", "[cases]") { checkAllRows(runs, checkFiniteDifferences); }
TEST_CASE("ops' forward rules agree with their gradients", "[cases]") { checkAllRows(runs, checkForwardMode); }
TEST_CASE("ops' batching rules agree with a loop", "[cases]") { checkAllRows(runs, checkBatching); }
TEST_CASE("ops have the same Jacobian in each mode", "[cases]") { checkAllRows(runs, checkJacobians); }
TEST_CASE("ops give the same with symbolic sizes", "[cases]") { checkAllRows(runs, checkSymbolicSizes); }
TEST_CASE("ops give the same after saving and loading", "[cases]") { checkAllRows(runs, checkSaveAndLoad); }
TEST_CASE("ops refuse bad operands", "[cases]") { checkAllRows(fails, checkFailure); }

TEST_CASE("the quantized ops give their values on each instruction set", "[quantized]") {
  const auto table = std::ranges::find(caseTables(), "quantization", &Table::family);
  REQUIRE(table != caseTables().end());
  checkRows(*table, runs, checkOptimized);
}

TEST_CASE("every op has a row, and every gradient rule meets finite differences", "[coverage]") {
  Coverage coverage;
  for (const Table& table : caseTables()) checkRows(table, runs, [&](const Case& row) { coverage.add(row); });
  for (const auto& [name, op] : builtinOps().all()) {
    INFO("the op " << name);
    CHECK(coverage.run.contains(name));
    if (op->doDiff) CHECK(coverage.differentiated.contains(name));
  }
}
