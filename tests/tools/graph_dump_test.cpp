#include <catch2/generators/catch_generators.hpp>
#include <nlohmann/json.hpp>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"
#include "tests/tools/workbench.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

TEST_CASE_METHOD(Workbench, "graph-dump lists the graph, with gradients on request", "[tools]") {
  CHECK_THAT(output({"graph-dump", "model.txtpb"}),
             ContainsSubstring("y: f32[batch,2] = add(product, b)\n") && !ContainsSubstring("gradient"));
  CHECK_THAT(output({"graph-dump", "model.txtpb", "--grad", "loss", "--wrt", "w"}),
             ContainsSubstring("# gradient of product") && ContainsSubstring("return loss, w-grad\n"));
}

TEST_CASE_METHOD(Workbench, "the later stages have the sizes that --dim gives", "[tools]") {
  const auto dump = [&](const std::string& stage) {
    return output({"graph-dump", "--dim", "batch=32", "model.txtpb", "--stage", stage});
  };
  CHECK_THAT(dump("optimized"), ContainsSubstring("x: f32[32,2]") && ContainsSubstring("fused"));
  CHECK_THAT(dump("plan"), ContainsSubstring("x: f32[32,2]") && ContainsSubstring("fused"));
  CHECK(dump("plan") != dump("optimized"));
  CHECK_THAT(output({"graph-dump", "model.txtpb", "--stage", "plan"}), ContainsSubstring("x: f32[1,2]"));
}

TEST_CASE_METHOD(Workbench, "the plan shows the kernels that --kernels asks for", "[tools]") {
  const auto plan = [&](const std::string& side) {
    return output({"graph-dump", "model.txtpb", "--stage", "plan", "--kernels", side});
  };
  CHECK_THAT(plan("oneDNN"), ContainsSubstring("kernel: oneDNN matmul"));
  CHECK_THAT(plan("own"), ContainsSubstring("kernel: GEMM"));
  CHECK(plan("auto") == plan("own"));
}

TEST_CASE_METHOD(Workbench, "graph-dump writes to a file what it would print", "[tools]") {
  CHECK(output({"graph-dump", "model.txtpb", "--format", "dot", "-o", "model.dot"}).empty());
  CHECK_THAT(readFile(path() / "model.dot"), StartsWith("digraph {"));
  CHECK(readFile(path() / "model.dot") == output({"graph-dump", "model.txtpb", "--format", "dot"}));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "-o", "absent/model.dot"}),
             ContainsSubstring("absent/model.dot: cannot write the file: No such file"));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "-o", "model.png"}), ContainsSubstring("is .svg or .dot"));
}

TEST_CASE_METHOD(Workbench, "Graphviz draws every stage, and shows odd names as text", "[tools]") {
  write("odd.txtpb", R"(format_version: 1 graph {
    nodes { op: "variable" outputs: "<b>&lt;\"];" tensor { type: "f32[2]" reals: [1, 2] } }
    nodes { op: "placeholder" outputs: "\\N\n%FF" type: "f32[n,2]" }
    nodes { op: "mul" inputs: ["<b>&lt;\"];", "\\N\n%FF"] outputs: "product" }
    nodes { op: "tanh" inputs: "product" outputs: "y" } })");
  const std::string stage = GENERATE("graph", "optimized", "plan");
  const Outcome drawing = runProgram(
      {buildFolder() / "bin/graph-dump", "odd.txtpb", "--grad", "y", "--stage", stage, "-o", "odd $(name).SVG"},
      path());
  if (drawing.err.find("needs Graphviz") != std::string::npos) SKIP("Graphviz is not installed");
  REQUIRE(drawing.status == 0);
  CHECK_THAT(readFile(path() / "odd $(name).SVG"),
             ContainsSubstring(R"(&lt;b&gt;&amp;lt;\&quot;];)") && ContainsSubstring(R"(\\N\n\xff)"));
}

TEST_CASE_METHOD(Workbench, "a missing Graphviz is named", "[tools]") {
  const Outcome outcome =
      runProgram({"PATH=" + path().string(), buildFolder() / "bin/graph-dump", "model.txtpb", "--format=svg"}, path());
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, ContainsSubstring("install the package graphviz"));
}

TEST_CASE_METHOD(Workbench, "graph-dump begins with a summary, and is quiet in a closed pipe", "[tools]") {
  CHECK_THAT(output({"graph-dump", "model.txtpb"}), StartsWith("# Inputs      x: f32[batch,2], target: f32[batch,2]\n"
                                                               "# Outputs     loss: f32[]\n"
                                                               "# Parameters  7 in 3 variables (32 bytes)\n"
                                                               "# Ops         1 add, 1 mmul, 1 mul, 1 sub, 1 sum\n"));
  const std::string script = R"(mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; "$0" model.txtpb >&4)";
  const Outcome outcome = runProgram({"sh", "-c", script, buildFolder() / "bin/graph-dump"}, path());
  CHECK((outcome.status == 0 && outcome.err.empty()));
}

TEST_CASE_METHOD(Workbench, "graph-dump shows a neighbourhood, and the graph after a pass", "[tools]") {
  CHECK(output({"graph-dump", "model.txtpb", "--around=y", "--radius=1"}) ==
        "b: f32[2] = variable\n"
        "product: f32[batch,2] = mmul(x, w)\n"
        "y: f32[batch,2] = add(product, b)\n"
        "error: f32[batch,2] = sub(y, target)\n");
  CHECK_THAT(
      output({"graph-dump", "model.txtpb", "--stage=plan", "--around=product", "--radius=0"}),
      ContainsSubstring("= fused_epilogue(") && ContainsSubstring("8 FLOP -> 8 B at ") && !ContainsSubstring("= sum("));
  CHECK_THAT(output({"graph-dump", "model.txtpb", "--after=simplify"}),
             ContainsSubstring("f32[1,2]") && !ContainsSubstring("fused"));
  CHECK(output({"graph-dump", "model.txtpb", "--after=fuseLoops"}) ==
        output({"graph-dump", "model.txtpb", "--stage=optimized"}));
}

TEST_CASE_METHOD(Workbench, "a model with unsupported ops is still summarized", "[tools]") {
  write("odd.onnx", onnxModel("(float[n,2] x) => (string y) <float[2] w = {1, 2}> { a = Add(x, w)  y = local.Odd(a) }")
                        .SerializeAsString());
  const Outcome outcome = run({"graph-dump", "odd.onnx"});
  CHECK(outcome.out ==
        "Inputs      x: f32[n,2]\n"
        "Outputs     y\n"
        "Parameters  2 in 1 variable (8 bytes)\n"
        "Ops         1 Add, 1 local.Odd\n");
  CHECK_THAT(outcome.err, ContainsSubstring("odd.onnx: these ops are not supported: local.Odd"));
  CHECK(outcome.status == 1);
}

TEST_CASE_METHOD(Workbench, "graph-dump writes JSON", "[tools]") {
  const auto json = nlohmann::json::parse(output({"graph-dump", "model.txtpb", "--format=json"}));
  CHECK(json["stages"][0]["nodes"][5].dump() ==
        R"({"inputs":["x","w"],"op":"mmul","outputs":["product"],"types":["f32[batch,2]"]})");
}

TEST_CASE_METHOD(Workbench, "a mistyped name gets the nearest match", "[tools]") {
  const auto meant = [](const std::string& name) { return ContainsSubstring("did you mean \"" + name + "\"?"); };
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--grad=Loss"}), meant("loss"));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--around=prodcut"}), meant("product"));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--after=simplfy"}), meant("simplify"));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--dim=bach=2"}), meant("batch"));
  CHECK_THAT(complaint({"graph-run", "model.txtpb", "--input=targt=x.npy"}), meant("target"));
  CHECK_THAT(complaint({"graph-train", "model.txtpb", "--data=batch.npz", "--epoch=2"}, 2), meant("--epochs"));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--grad=unheard"}), !ContainsSubstring("did you mean"));
}

TEST_CASE_METHOD(Workbench, "graph-dump refuses a flag that it cannot follow", "[tools]") {
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--stage", "plan", "--dim", "bacth=2"}),
             ContainsSubstring("bacth"));
  for (const std::string flag : {"--dim=batch", "--dim=batch=", "--dim=batch=-1", "--dim=batch=2x", "--stage=last"}) {
    CHECK_THAT(complaint({"graph-dump", "model.txtpb", flag}, 2), ContainsSubstring(flag.substr(0, flag.find('='))));
  }
}
