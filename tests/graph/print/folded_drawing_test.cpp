#include <random>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/print/drawing.h"
#include "graph/print/labels.h"
#include "graph/support/lists.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using Catch::Matchers::ContainsSubstring;
using Lines = std::vector<std::string>;

namespace {

struct Net {
  SDVariable input(const std::string& name) { return sd.placeHolder(name, DType::f32, {"batch", 4}); }
  SDVariable weight(const std::string& name) { return sd.var(name, DType::f32, {4, 4}); }
  SDVariable weight() { return weight("w" + std::to_string(weights++)); }

  /// A residual layer with a cache and a mask.
  SDVariable layer(const SDVariable& h, const std::string& stem, int index, const SDVariable& mask) {
    const std::string number = std::to_string(index);
    const SDVariable key = mmul(h, weight(stem + number + ".key.weight")) + input("past." + number + ".key");
    caches.push_back(key.rename("present." + number + ".key"));
    return h + mmul(nn::softmax(key * mask), weight(stem + number + ".out.weight"));
  }

  void addDecoder(int layers, const std::string& stem = "layers.") {
    const SDVariable mask = exp(input("mask"));
    for (int i = 0; i < layers; ++i) y = layer(y, stem, i, mask);
    sd.setOutputs(joined(Variables{tanh(y).rename("y")}, caches));
  }

  void addWideningLayers() {
    for (int width = 4; width < 24; ++width) {
      const std::string name = "dense" + std::to_string(width) + "/kernel";
      y = nn::relu(mmul(y, sd.var(name, DType::f32, {width, width + 1})) * 2);
    }
  }

  Drawing drawing() const { return Drawing::of({Graph::of(x)}, {}); }

  SameDiff sd;
  SDVariable x = input("x");
  SDVariable y = x;
  Variables caches;
  int weights = 0;
};

Lines titlesOf(const Drawing& drawing) {
  return mapped(drawing.boxes, [](const Drawing::Box& box) { return box.lines[0]; });
}

Lines framesOf(const Drawing& drawing) {
  return mapped(drawing.frames, [](const Drawing::Frame& frame) { return frame.lines[0]; });
}

}  // namespace

TEST_CASE("a decoder is drawn as one layer, with one box for its caches", "[print]") {
  Net net;
  net.addDecoder(30);
  const Drawing drawing = net.drawing();
  CHECK(titlesOf(drawing) == Lines{"x", "mask", "past.*.key ×30", "exp", "", "mmul", "add", "mul", "softmax", "mmul",
                                   "add", "tanh", "y", "present.*.key ×30"});
  REQUIRE(framesOf(drawing) == Lines{"layers.* ×30"});
  CHECK(drawing.frames[0].begin == 4);
  CHECK(drawing.frames[0].end == 11);
  CHECK(drawing.boxes[4].kind == Drawing::Kind::junction);
  CHECK(drawing.boxes[5].lines[1] == "key [4,4]");
  const std::vector<Drawing::Ends> expected = {{0, 4}, {1, 3},  {2, 6}, {3, 7}, {4, 5},  {4, 10},  {5, 6},
                                               {6, 7}, {6, 13}, {7, 8}, {8, 9}, {9, 10}, {10, 11}, {11, 12}};
  CHECK(mapped(drawing.arrows, [](const auto& arrow) { return arrow.first; }) == expected);
}

TEST_CASE("layers are found without names, and in any order of the nodes", "[print]") {
  Net net;
  Variables gates;
  for (int i = 0; i < 20; ++i) gates.push_back(nn::sigmoid(net.input("gate" + std::to_string(i))));
  const SDVariable mask = exp(net.input("mask"));
  for (const SDVariable& gate : gates) net.y = tanh(mmul(net.y, net.weight()) + mask) * gate;
  const Drawing drawing = net.drawing();
  REQUIRE(framesOf(drawing) == Lines{"w* ×20"});
  CHECK(drawing.frames[0].end - drawing.frames[0].begin == 5);
}

TEST_CASE("a concat with an empty array does not set a layer apart", "[print]") {
  Net net;
  const SDVariable empty = net.sd.constant(Tensor::zeros(DType::f32, {0, 4}));
  for (int i = 0; i < 30; ++i) {
    const SDVariable cache = net.input("cache" + std::to_string(i));
    net.y = mmul(net.y, net.weight()) + (i == 0 ? concat({empty, cache}, 0) : cache);
  }
  CHECK(framesOf(net.drawing()) == Lines{"w* ×30"});
}

TEST_CASE("a layer that differs is not folded with the others", "[print]") {
  const std::string change = GENERATE("op", "constant", "weight", "view", "wiring");
  CAPTURE(change);
  Net net;
  for (int i = 0; i < 21; ++i) {
    const auto differsIn = [&](const std::string& what) { return i == 10 && change == what; };
    const SDVariable inner = mmul(net.y, differsIn("view") ? transpose(net.weight()) : net.weight());
    const SDVariable bias = net.sd.var("w" + std::to_string(net.weights++), DType::f32, {differsIn("weight") ? 1 : 4});
    const SDVariable scaled = (inner + bias) * (differsIn("constant") ? 3 : 2);
    net.y = (differsIn("op") ? exp(scaled) : tanh(scaled)) + (differsIn("wiring") ? inner : net.y);
  }
  CHECK(framesOf(net.drawing()) == Lines{"w* ×10", "w* ×10"});
}

TEST_CASE("layers that all differ in a constant are folded, and marked", "[print]") {
  Net net;
  for (int i = 0; i < 40; ++i) net.y = mmul(net.y, net.weight()) * (i + 2);
  const Drawing drawing = net.drawing();
  CHECK(framesOf(drawing) == Lines{"w* ×40, constants vary"});
  CHECK(titlesOf(drawing) == Lines{"x", "mmul", "mul *"});
}

TEST_CASE("repeats nest, and may stand side by side", "[print]") {
  Net net;
  for (int layer = 0; layer < 6; ++layer) {
    Variables heads;
    for (int head = 0; head < 8; ++head) heads.push_back(tanh(mmul(net.y, net.weight())));
    net.y = mmul(concat(heads, 1), net.sd.var("w" + std::to_string(net.weights++), DType::f32, {32, 4}));
  }
  const Drawing drawing = net.drawing();
  CHECK(titlesOf(drawing) == Lines{"x", "mmul", "tanh", "concat", "mmul"});
  CHECK(framesOf(drawing) == Lines{"w* ×6", "w* ×8 side by side"});
}

TEST_CASE("the states of an unrolled loop lead back to their readers", "[print]") {
  Net net;
  const SDVariable w = net.weight();
  SDVariable cell = net.input("cell");
  for (int step = 0; step < 50; ++step) {
    cell = mmul(net.y, w) + cell;
    net.y = tanh(cell);
  }
  const Drawing drawing = net.drawing();
  CHECK(framesOf(drawing) == Lines{"×50"});
  CHECK(drawing.carried == std::set<Drawing::Ends>{{3, 3}, {4, 2}});
}

TEST_CASE("the backward pass and the optimized graph are folded too", "[print]") {
  Net net;
  net.addDecoder(30);
  const std::string optimized = net.sd.dump({.stage = DumpStage::optimized, .format = DumpFormat::dot});
  CHECK_THAT(optimized, ContainsSubstring("layers.* ×"));
  CHECK(std::ranges::count(optimized, '\n') < 100);

  net.sd.setOutputs({grad(sum(net.y), net.x)});
  const Drawing drawing = net.drawing();
  REQUIRE(drawing.frames.size() == 2);
  CHECK(drawing.boxes[drawing.frames[0].end - 1].kind == Drawing::Kind::forward);
  CHECK(drawing.boxes[drawing.frames[1].end - 1].kind == Drawing::Kind::gradient);
  CHECK(drawing.boxes.size() < 40);
}

TEST_CASE("the layers within a branch are drawn", "[print]") {
  Net net;
  Variables weights;
  for (int i = 0; i < 40; ++i) weights.push_back(net.weight());
  const auto deep = [&] {
    for (const SDVariable& weight : weights) net.y = tanh(mmul(net.y, weight));
    return net.y;
  };
  net.sd.setOutputs({ifCond(net.sd.placeHolder("c", DType::boolean, {}), deep, [&] { return exp(net.x); })});
  const Drawing drawing = net.drawing();
  REQUIRE(drawing.frames.size() == 3);
  CHECK(drawing.frames[1].lines[0] == "w* ×40");
  CHECK(drawing.boxes.size() < 12);
}

TEST_CASE("cheap ops join the box before them where nothing repeats", "[print]") {
  Net net;
  net.addWideningLayers();
  const Drawing drawing = net.drawing();
  CHECK(drawing.frames.empty());
  REQUIRE(drawing.boxes.size() == 21);
  CHECK(drawing.boxes[1].lines == Lines{"mmul, mul, relu", "dense4 [4,5]"});
}

TEST_CASE("a large backward pass mirrors the forward pass", "[print]") {
  Net net;
  net.addWideningLayers();
  net.sd.setOutputs({grad(sum(net.y), net.x).rename("slope")});
  const Drawing drawing = net.drawing();
  REQUIRE(drawing.boxes.size() == 42);
  CHECK(drawing.boxes[40].lines == Lines{"gradient of mmul, mul, relu", "dense4 [4,5]"});
  CHECK(drawing.arrows.size() == 41);
}

TEST_CASE("a graph without any order gets a small drawing", "[print]") {
  const size_t reach = GENERATE(3, 5000);
  const Net net;
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): the test has to repeat
  Variables values = {net.x};
  const auto pick = [&] { return values[values.size() - 1 - (random() % std::min(reach, values.size()))]; };
  while (values.size() < 5000) {
    const SDVariable operand = pick();
    values.push_back(random() % 2 == 0 ? nn::softmax(operand) : operand + pick());
  }
  const Drawing drawing = net.drawing();
  CHECK(drawing.boxes.size() > 5);
  CHECK(drawing.boxes.size() <= 150);
  CHECK(drawing.arrows.size() <= 300);
}

TEST_CASE("many inputs of one op share a box, and a few do not", "[print]") {
  const auto titlesFor = [](const Lines& names) {
    Net net;
    concat(mapped(names, [&](const std::string& name) { return net.input(name); }), 0);
    return titlesOf(net.drawing());
  };
  CHECK(titlesFor({"a1", "a2", "a3"}) == Lines{"x", "a1", "a2", "a3", "concat"});
  CHECK(titlesFor({"a1", "a2", "a3", "a4", "a5", "a6", "a7", "a10", "b"}) == Lines{"x", "a* ×8", "b", "concat"});
  CHECK(titlesFor({"a", "b", "c", "d", "e", "f", "g", "h"}) == Lines{"x", "a", "concat"});
}

TEST_CASE("a pattern splits no number and no character", "[print]") {
  CHECK(commonPattern(Lines{"h.10.key", "h.110.key"}) == "h.*.key");
  CHECK(commonPattern(Lines{"dense/kernel", "dense_1/kernel"}) == "dense*/kernel");
  CHECK(commonPattern(Lines{"h.key.w", "h.query.w"}) == "h.*.w");
  CHECK(commonPattern(Lines{"aa", "aaa"}) == "aa*");
  CHECK(commonPattern(Lines{"xä", "xö"}) == "x*");
}

TEST_CASE("odd names stay text in a folded drawing", "[print]") {
  Net net;
  net.addDecoder(30, "<b>\"];&\\N\n");
  CHECK_THAT(net.sd.dump({.format = DumpFormat::dot}), ContainsSubstring(R"(label="<b>\"];&amp;\\N\\n* ×30\l")"));
}
