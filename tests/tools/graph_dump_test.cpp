#include <catch2/generators/catch_generators.hpp>

#include "graph/io/files.h"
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

TEST_CASE_METHOD(Workbench, "graph-dump writes to a file what it would print", "[tools]") {
  CHECK(output({"graph-dump", "model.txtpb", "--format", "dot", "-o", "model.dot"}).empty());
  CHECK_THAT(readFile(path() / "model.dot"), StartsWith("digraph {"));
  CHECK(readFile(path() / "model.dot") == output({"graph-dump", "model.txtpb", "--format", "dot"}));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "-o", "absent/model.dot"}),
             ContainsSubstring("absent/model.dot: cannot write the file: No such file"));
}

TEST_CASE_METHOD(Workbench, "Graphviz draws every stage, and shows odd names as text", "[tools]") {
  write("odd.txtpb", R"(format_version: 1 graph {
    nodes { op: "variable" outputs: "<b>&lt;\"];" tensor { type: "f32[2]" reals: [1, 2] } }
    nodes { op: "placeholder" outputs: "\\N\n%FF" type: "f32[n,2]" }
    nodes { op: "mul" inputs: ["<b>&lt;\"];", "\\N\n%FF"] outputs: "product" }
    nodes { op: "tanh" inputs: "product" outputs: "y" } })");
  const std::string stage = GENERATE("graph", "optimized", "plan");
  output({"graph-dump", "odd.txtpb", "--grad", "y", "--stage", stage, "--format", "dot", "-o", "odd.dot"});
  const Outcome drawing = runProgram({"dot", "-Tsvg", "odd.dot"}, path());
  if (drawing.status == 127) SKIP("Graphviz is not installed");
  CHECK(drawing.status == 0);
  CHECK_THAT(drawing.out, ContainsSubstring(R"(&lt;b&gt;&amp;lt;\&quot;];)") && ContainsSubstring(R"(\\N\n\xff)"));
}

TEST_CASE_METHOD(Workbench, "graph-dump refuses a flag that it cannot follow", "[tools]") {
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--stage", "plan", "--dim", "bacth=2"}),
             ContainsSubstring("bacth"));
  for (const std::string flag : {"--dim=batch", "--dim=batch=", "--dim=batch=-1", "--dim=batch=2x", "--stage=last"}) {
    CHECK_THAT(complaint({"graph-dump", "model.txtpb", flag}, 2), ContainsSubstring(flag.substr(0, flag.find('='))));
  }
}
