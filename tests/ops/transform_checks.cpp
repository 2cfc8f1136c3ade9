// The checks of forward mode, vmap and Jacobians on a row of the case table.

#include <algorithm>

#include <dodiff/control_flow.h>
#include <dodiff/grad.h>
#include <dodiff/matmul.h>

#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/math/random.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "passes/autodiff/linear_map.h"
#include "tests/ops/checks.h"
#include "tests/ops/trial.h"
#include "tests/support/finite_differences.h"
#include "tests/support/transforms.h"

namespace dodiff::test {
namespace {

constexpr std::array kDeclarations = {Declaration::numbers, Declaration::nameForEachSize};

std::vector<Tensor> widestInputs(const Case& row) {
  return retyped(row, smallInputs(row), row.takesOtherFloats ? DType::f64 : DType::f32);
}

bool staysFinite(const Function& function) {
  return std::ranges::all_of(function.arguments, allFinite) && std::ranges::all_of(function.evaluate(), allFinite);
}

void forEachDeclaration(const Case& row, const std::function<void(const Trial&)>& check) {
  for (const Declaration declaration : kDeclarations) {
    withContext([&] { return declaration == Declaration::numbers ? "with numbers" : "with named sizes"; },
                [&] { check(Trial(row, widestInputs(row), declaration)); });
  }
}

/// Each example draws other numbers.
bool isRandom(const Function& function) {
  return anyNode(function.graph(), [](const Graph&, const Node& node) { return node.is(kRandomKey); });
}

/// One gradient for each element of y.
SDVariable rowByRow(const SDVariable& y, const SDVariable& x) {
  const ScanBody row = [&](const Variables& /*states*/, const Variables& position) {
    return ScanResult{.outputs = {grad(where(positionsOf(y) == position[0], y, 0), x)}};
  };
  return reshape(scan({}, {iota(size(y))}, row).outputs[0], joinSizes({size(y), size(x)}));
}

Variables inEachMode(const SDVariable& y, const SDVariable& x) {
  const auto tangent = [&](const SDVariable& mask) {
    return castTo(jvp(y, x, castTo(mask, x.dataType())), x.dataType());
  };
  LinearMap forward(x, y, tangent, {x, y});
  LinearMap reverse(y, x, [&](const SDVariable& mask) { return grad(where(mask, y, 0), x); }, {x, y});
  const Variables matrices = {matrixTranspose(forward.matrix()), reverse.matrix()};
  forward.compressRows();
  reverse.compressRows();
  return joined(matrices, Variables{matrixTranspose(forward.matrix()), reverse.matrix()});
}

}  // namespace

void checkForwardMode(const Case& row) {
  forEachDeclaration(row, [orders = row.isSmooth ? 2 : 1](const Trial& trial) {
    Function function = trial.function();
    for (int order = 1; order <= orders && isDifferentiable(function) && staysFinite(function); ++order) {
      const Function gradient = gradientOf(function, randomIncoming(function));
      const Function tangent = tangentOf(function);
      if (const std::string problem = transposeMismatch(tangent, gradient); !problem.empty()) {
        fail("order {}: {}", order, problem);
      }
      if (order == 1) expectAgreement(trial.runOptimized(tangent), tangent.evaluate(), tangent.arguments);
      function = gradient;
    }
  });
}

void checkBatching(const Case& row) {
  forEachDeclaration(row, [](const Trial& trial) {
    const Function function = trial.withGradients();
    const size_t count = function.inputs.size();
    if (count == 0 || isRandom(function)) return;
    for (size_t alone = 0; alone <= count; ++alone) {
      std::vector isMapped(count, alone == count);
      if (alone < count) isMapped[alone] = true;
      withContext([&] { return alone < count ? fmt::format("mapping input {}", alone) : "mapping all inputs"; },
                  [&] {
                    const auto [batch, expected] = batchOf(function, isMapped);
                    expectAgreement(batch.evaluate(), expected, function.arguments);
                    if (alone == count) expectAgreement(trial.runOptimized(batch), expected, function.arguments);
                  });
    }
  });
}

void checkJacobians(const Case& row) {
  constexpr int64_t kMostElements = 64;
  forEachDeclaration(row, [](const Trial& trial) {
    const Function& function = trial.function();
    const auto isSmall = [](const Tensor& tensor) { return tensor.size() <= kMostElements; };
    if (!isDifferentiable(function) || !std::ranges::all_of(joined(function.arguments, function.evaluate()), isSmall))
      return;
    const SDVariable y = floatsAmong(function.outputs)[0];
    for (const SDVariable& x : floatsAmong(function.inputs)) {
      const Function reference{function.inputs, function.arguments, {rowByRow(y, x)}};
      if (!staysFinite(reference) || !staysFinite(function)) continue;
      const Function matrices{function.inputs, function.arguments, inEachMode(y, x)};
      withContext([&] { return "by " + x.name(); },
                  [&] {
                    const std::vector expected(matrices.outputs.size(), reference.evaluate()[0]);
                    expectAgreement(matrices.evaluate(), expected, function.arguments);
                  });
    }
  });
}

}  // namespace dodiff::test
