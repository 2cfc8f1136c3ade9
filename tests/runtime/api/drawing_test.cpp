#include "graph/print/drawing.h"

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>

#include "tests/support/matchers.h"

using namespace dodiff;
using Catch::Matchers::ContainsSubstring;
using Lines = std::vector<std::string>;

namespace {

struct Stack {
  /// Of blocks with two layers each.
  explicit Stack(int blocks) {
    for (int block = 0; block < blocks; ++block) {
      const NameScope outer = sd.withNameScope("block" + std::to_string(block));
      for (const char* layer : {"up", "down"}) {
        const NameScope inner = sd.withNameScope(layer);
        y = nn::relu(mmul(y, sd.var("w", DType::f32, {4, 4})) * 2);
      }
    }
    sd.setOutputs({y.rename("y")});
  }

  Drawing drawing(std::optional<int64_t> depth = {}) const { return Drawing::of({Graph::of(x)}, depth); }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 4});
  SDVariable y = x;
};

}  // namespace

TEST_CASE("a small drawing has a box for each node but the constants, and types on its arrows", "[print]") {
  const Drawing drawing = Stack(1).drawing();
  Lines titles;
  for (const Drawing::Box& box : drawing.boxes) titles.push_back(box.lines[0]);
  CHECK(titles == Lines{"x", "block0/up/w", "mmul", "mul 2", "relu", "block0/down/w", "mmul", "mul 2", "relu", "y"});
  CHECK(drawing.arrows.size() == 9);
  CHECK(drawing.arrows.at({1, 2}) == std::set<std::string>{"f32[4,4]"});
}

TEST_CASE("a drawing folds the scopes of a given depth, and no repeats", "[print]") {
  CHECK(Stack(20).drawing(2).boxes.at(1).lines == Lines{"block0/up", "mmul, mul, relu"});
  CHECK(Stack(40).drawing(1).boxes.at(1).lines == Lines{"block0", "2 mmul, 2 mul, 2 relu"});
  // The last op has lost its scope with its new name.
  CHECK(Stack(40).drawing(1).boxes.size() == 43);
  CHECK(Stack(40).drawing(0).boxes.size() == 242);
}

TEST_CASE("a drawing tells gradients and fused groups apart", "[print]") {
  Stack stack(2);
  stack.sd.setOutputs({grad(sum(stack.y), stack.x)});
  CHECK(std::ranges::any_of(stack.drawing(1).boxes, [](const Drawing::Box& box) {
    return box.lines[0] == "gradient of block0" && box.kind == Drawing::Kind::gradient;
  }));
  const std::string dot = stack.sd.dump({.stage = DumpStage::optimized, .format = DumpFormat::dot});
  CHECK_THAT(dot, ContainsSubstring(R"(label="fused_epilogue\l")") && !ContainsSubstring("placeholder"));
  CHECK(std::ranges::count(dot, '{') == std::ranges::count(dot, '}'));
}
