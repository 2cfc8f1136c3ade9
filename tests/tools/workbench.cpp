#include "tests/tools/workbench.h"

#include <dodiff/array_io.h>

#include "tests/support/matchers.h"

namespace dodiff::test {

Workbench::Workbench() {
  write("model.txtpb", R"(format_version: 1
graph {
  nodes { op: "placeholder" outputs: "x" type: "f32[batch,2]" }
  nodes { op: "placeholder" outputs: "target" type: "f32[batch,2]" }
  nodes { op: "variable" outputs: "w" tensor { type: "f32[2,2]" reals: [1, 2, 3, 4] } }
  nodes { op: "variable" outputs: "b" tensor { type: "f32[2]" reals: [10, 20] } }
  nodes { op: "variable" outputs: "count" tensor { type: "i64[]" integers: 3 } }
  nodes { op: "mmul" inputs: ["x", "w"] outputs: "product" }
  nodes { op: "add" inputs: ["product", "b"] outputs: "y" }
  nodes { op: "sub" inputs: ["y", "target"] outputs: "error" }
  nodes { op: "mul" inputs: ["error", "error"] outputs: "squares" }
  nodes { op: "sum" inputs: "squares" outputs: "loss" }
})");
  const Tensor x = f32({2, 2}, {1, 1, 0, 2});
  saveArray(x, path() / "x.npy");
  saveArrays({{"x", x}, {"target", f32({2, 2}, {13, 26, 16, 26})}}, path() / "batch.npz");
}

Outcome Workbench::run(std::vector<std::string> command) const {
  command.at(0) = buildFolder() / "bin" / command.at(0);
  command.insert(command.begin(), {"env", "--ignore-environment"});
  return runProgram(command, path());
}

std::string Workbench::output(const std::vector<std::string>& command) const {
  const Outcome outcome = run(command);
  CAPTURE(command, outcome.err);
  CHECK(outcome.status == 0);
  CHECK(outcome.err.empty());
  return outcome.out;
}

std::string Workbench::complaint(const std::vector<std::string>& command, int status) const {
  const Outcome outcome = run(command);
  CAPTURE(command, outcome.out, outcome.err);
  CHECK(outcome.status == status);
  CHECK(outcome.out.empty());
  CHECK(linesOf(outcome.err).size() == 1);
  return outcome.err;
}

}  // namespace dodiff::test
