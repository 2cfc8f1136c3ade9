// Model files as people type them.

#include <catch2/generators/catch_generators.hpp>

#include "graph/io/graph_file.h"
#include "graph/print/print.h"
#include "ops/support/registry.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

const std::string kTextproto = R"(# A comment.
format_version: 1
graph {
  nodes { op: "placeholder" outputs: "x" type: " f32[ batch, ? ,2]" }
  nodes { op: "constant" outputs: "50%" tensor { type: "f32[2]" reals: [1, -2.5e-1] } }
  nodes { op: "mul" inputs: ["x", "50%"] outputs: "é" }
  nodes { op: "sum" inputs: "é" outputs: "y" attributes { name: "keepDims" boolean: true } }
}
)";

const std::string kJson = R"({"format_version": 1, "graph": {"nodes": [
  {"op": "placeholder", "outputs": ["x"], "type": "f32[batch,?,2]"},
  {"op": "constant", "outputs": ["50%"], "tensor": {"type": "f32[2]", "reals": [1, -0.25]}},
  {"op": "mul", "inputs": ["x", "50%"], "outputs": ["é"]},
  {"op": "sum", "inputs": ["é"], "outputs": ["y"], "attributes": [{"name": "keepDims", "boolean": true}]}
]}}
)";

Model load(const std::string& name, const std::string& text) {
  return loadModel(ScratchFolder().write(name, text), builtinOps());
}

/// Loads a graph of these nodes, after a placeholder "x".
Model loadNodes(const std::string& nodes) {
  return load("typed.txtpb",
              "format_version: 1 graph { nodes { op: 'placeholder' outputs: 'x' type: 'f32[2,3]' }\n" + nodes + "}");
}

Model loadTensor(const std::string& fields) {
  return loadNodes("nodes { op: 'constant' outputs: 'c' tensor { " + fields + " } }");
}

Model loadType(const std::string& type) {
  return loadNodes("nodes { op: 'placeholder' outputs: 'p' type: '" + type + "' }");
}

std::string asOnWindows(const std::string& text) {
  std::string result = "\xEF\xBB\xBF";
  for (const char c : text + "\n\n") result += c == '\n' ? "\r\n" : std::string(1, c);
  return result;
}

}  // namespace

TEST_CASE("a typed graph loads, also with a byte-order mark and CRLF", "[io]") {
  const Model model = GENERATE(load("a.txtpb", kTextproto), load("a.txtpb", asOnWindows(kTextproto)),
                               load("a.json", kJson), load("a.json", asOnWindows(kJson)));
  CHECK(printText(*model.graph) == R"(x: f32[batch,?,2] = placeholder
"50%": f32[2] = constant(1 -0.25)
"é": f32[batch,?,2] = mul(x, "50%")
y: f32[1,1,1] = sum("é", keepDims=true)
)");
}

TEST_CASE("text forms show numbers as people write them", "[io]") {
  const ScratchFolder folder;
  const Model model;
  model.graph->addConstant(f32({0.1, -3, kInf, kNan}));
  model.graph->addConstant(i64({-1, 5}));
  saveModel(model, folder / "a.txtpb");
  CHECK_THAT(readFile(folder / "a.txtpb"),
             ContainsSubstring("reals: [0.1, -3, inf, nan]") && ContainsSubstring("integers: [-1, 5]"));
}

TEST_CASE("a mistake in the syntax is named with its place", "[io]") {
  CHECK_FAILS(loadNodes("nodes { opp: 'neg' }"), "typed.txtpb: the file is cut off or mistyped: line 2, column 12");
  CHECK_FAILS(loadNodes("nodes { opp: 'neg' }"), "no field named \"opp\"");
  CHECK_FAILS(load("a.json", std::string(kJson).replace(kJson.find("-0.25"), 5, "null")), "null");
  CHECK_FAILS(load("a.json", R"({"format_version": 1, "grahp": {}})"), "grahp");
  CHECK_FAILS(load("a.txtpb", "format_version: 1\n# caf\xe9\ngraph {}"), "line 2 is not UTF-8");
  CHECK_FAILS(load("a.txtpb", "graph {}"), "it has no format_version");
}

TEST_CASE("a mistake in a node is named with the node", "[io]") {
  CHECK_FAILS(loadNodes("nodes { op: 'nag' inputs: 'x' outputs: 'y' }"), R"(node "y": there is no op named "nag")");
  CHECK_FAILS(loadNodes("nodes { op: 'neg' inputs: 'y' outputs: 'y' }"), R"(no earlier node has an output named "y")");
  CHECK_FAILS(loadNodes("nodes { op: 'neg' inputs: 'x' outputs: 'x' }"), R"(the name "x" is already in use)");
  CHECK_FAILS(loadNodes("nodes { op: 'neg' inputs: 'x' }"), "node 2: it needs 1 names in `outputs`, but has 0");
  CHECK_FAILS(loadNodes("nodes { op: 'neg' inputs: 'x' outputs: 'y' type: 'f64[]' }"), "takes no `type`");
  CHECK_FAILS(loadNodes("nodes { op: 'variable' outputs: 'y' }"), "needs a `tensor`");
  CHECK_FAILS(loadNodes("nodes { op: 'placeholder' inputs: 'x' outputs: 'y' type: 'f32[]' }"), "takes no inputs");
  CHECK_FAILS(loadNodes("nodes { op: 'mmul' inputs: ['x', 'x'] outputs: 'y' }"), "the inner sizes are 3 and 2");
  CHECK_FAILS(loadNodes("outputs: 'z'"), R"(outputs: no earlier node has an output named "z")");
}

TEST_CASE("a mistake in an attribute is named", "[io]") {
  const auto sumWith = [](const std::string& attributes) {
    return loadNodes("nodes { op: 'sum' inputs: 'x' outputs: 'y' attributes: [" + attributes + "] }");
  };
  CHECK_FAILS(sumWith("{ name: 'keep' boolean: true }"), R"(there is no attribute "keep")");
  CHECK_FAILS(sumWith("{ name: 'keepDims' integer: 1 }"), "must be a bool, not an integer");
  CHECK_FAILS(sumWith("{ name: 'keepDims' }"), "has no value");
  CHECK_FAILS(sumWith("{ name: 'keepDims' boolean: true }, { name: 'keepDims' boolean: false }"), "is given twice");
  CHECK_FAILS(sumWith("{ name: 'keep' boolean: true }, { name: 'later' }"), R"(there is no attribute "keep")");
}

TEST_CASE("a mistake in a type is named", "[io]") {
  CHECK_FAILS(loadType(GENERATE("f32", "f32[2", "f32[2][3]", "f32[2]x", " ")), "is not a type");
  CHECK_FAILS(loadType("float[2]"), "is not an element type");
}

TEST_CASE("a mistake in a size is named", "[io]") {
  CHECK_FAILS(loadType(GENERATE("f32[-1]", "f32[2,,3]", "f32[2.5]", "f32[2 3]", "f32[99999999999999999999]")),
              "is not a size");
}

TEST_CASE("values that do not fit their tensor are refused, not bent", "[io]") {
  CHECK_FAILS(loadTensor("type: 'f32[3]' reals: [1, 2]"), "f32[3] needs 3 values, but has 2");
  CHECK_FAILS(loadTensor("type: 'f32[1000000000000]' data: 'abcd'"), "takes 4000000000000 bytes, but there are 4");
  CHECK_FAILS(loadTensor("type: 'f32[1]'"), "needs its values in one of");
  CHECK_FAILS(loadTensor("type: 'f32[1]' reals: 1 data: 'abcd'"), "needs its values in one of");
  CHECK_FAILS(loadTensor("type: 'f32[n]' reals: 1"), "the sizes of a tensor must be numbers");
  CHECK_FAILS(loadTensor("type: 'i32[]' reals: 1.5"), "belong in `integers`");
  CHECK_FAILS(loadTensor("type: 'f32[]' integers: 1"), "belong in `reals`");
  CHECK_FAILS(loadTensor("type: 'f16[]' reals: 70000"), "70000 is beyond the range of f16");
  CHECK_FAILS(loadTensor("type: 'u8[]' integers: 256"), "256 is beyond the range of u8");
  CHECK_FAILS(loadTensor("type: 'u64[]' integers: -1"), "-1 is beyond the range of u64");
  CHECK_FAILS(loadTensor("type: 'bool[]' integers: 2"), "2 is beyond the range of bool");
  CHECK_FAILS(loadTensor("type: 'f32[1]' offset: 0"), "names no weights_file");
}
