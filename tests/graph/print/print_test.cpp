#include "graph/print/print.h"

#include <algorithm>
#include <array>

#include "tests/graph/sample_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

Model modelWithOddNames() {
  Model model;
  Graph& graph = *model.graph;
  const ScopedValue origin(graph.origin, Origin{"\x1b[31m", false});
  graph.setOutputs({named(graph, graph.addPlaceholder({DType::f32, Shape{"a\nb"}}), "<b>\"&lt;\\N\n\xff")});
  return model;
}

bool isPrintable(const std::string& text) {
  return std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
}

}  // namespace

TEST_CASE("the listing shows types, settings, origins, notes and regions", "[print]") {
  const NodeNote note = [](const Node& node) { return node.regions.empty() ? "" : "2 kernels"; };
  CHECK(printText({*sampleModel().graph, note}) ==
        "x: f32[batch,2] = placeholder\n"
        "layer/w: f32[2] = variable\n"
        "constant: i64[2] = constant(1 9223372036854775807)\n"
        "first: f32[batch,2], pair_1: f32[batch,2] = pair(x, flag=true, count=-9223372036854775808, scale=0.1, "
        "mode=\"same\", to=bf16, axes=[], weights=[0.5,inf])\n"
        "y: f32[batch,2] = call(first, layer/w, constant) {  # gradient of first; 2 kernels\n"
        "  x: f32[batch,2] = placeholder\n"
        "  pair: f32[batch,2], pair_1: f32[batch,2] = pair(x)\n"
        "  return pair_1\n"
        "} {\n"
        "  placeholder: f32[batch,2] = placeholder\n"
        "  return placeholder\n"
        "}\n"
        "return y, first\n");
}

TEST_CASE("colours add nothing but codes to a listing", "[print]") {
  const Model model = sampleModel();
  std::string text = printText({*model.graph}, Colours::terminal);
  CHECK_THAT(text, ContainsSubstring("= \x1b[32mplaceholder\x1b[0m"));
  for (size_t at = 0; (at = text.find('\x1b')) != std::string::npos;) text.erase(at, text.find('m', at) + 1 - at);
  CHECK(text == printText(*model.graph));
}

TEST_CASE("the summary counts parameters and lists each value", "[print]") {
  const Model model = sampleModel();
  model.graph->addVariable(std::make_shared<StoredVariable>(Tensor::zeros(DType::f16, {1000, 1234})));
  CHECK(printSummary(model) ==
        "Inputs      x: f32[batch,2]\n"
        "Outputs     y: f32[batch,2], first: f32[batch,2]\n"
        "Losses      first: f32[batch,2]\n"
        "Parameters  1,234,002 in 2 variables (2,468,008 bytes)\n"
        "Ops         1 call, 1 pair\n"
        "\n"
        "Name      Type            Op           Parameters  Inputs\n"
        "x         f32[batch,2]    placeholder\n"
        "layer/w   f32[2]          variable     2\n"
        "constant  i64[2]          constant\n"
        "first     f32[batch,2]    pair                     x\n"
        "pair_1    f32[batch,2]    pair                     x\n"
        "y         f32[batch,2]    call                     first, layer/w, constant\n"
        "variable  f16[1000,1234]  variable     1,234,000\n");
}

TEST_CASE("odd names stay text in every printout", "[print]") {
  const Model model = modelWithOddNames();
  const NodeNote note = [](const Node&) { return "\"\r"; };
  CHECK(printText({*model.graph, note}) == R"("<b>\"&lt;\\N\n\xff": f32[a\nb] = placeholder  # from "\x1b[31m"; "\r
return "<b>\"&lt;\\N\n\xff"
)");
  const std::string dot = printDot(std::array{View{*model.graph, note, {"\"}"}}});
  CHECK_THAT(dot, ContainsSubstring(R"(label="\"<b>\\\"&amp;lt;\\\\N\\n\\xff\"\n")"));
  CHECK_THAT(dot, ContainsSubstring(R"(label="\"}\l")"));
  CHECK_THAT(printJson(std::array{View{*model.graph}}), ContainsSubstring(R"("<b>\"&lt;\\N\n)"
                                                                          "\uFFFD\""));
  CHECK(isPrintable(dot));
  CHECK(isPrintable(printSummary(model)));
}
