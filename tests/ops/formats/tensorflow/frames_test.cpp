#include <fmt/format.h>

#include <dodiff/samediff.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/records.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

SameDiff fromText(const std::string& graph) { return SameDiff::load(ScratchFolder().write("frozen.pb", graph)); }

std::vector<nlohmann::json> recordedFrames() { return readRecords("tests/ops/formats/tensorflow/data/frames.jsonl"); }

TensorMap recordedFeeds(const nlohmann::json& record) {
  TensorMap feeds;
  for (const auto& [name, value] : record["feeds"].items()) feeds[name] = recordedTensor(value);
  return feeds;
}

/// From lines such as "y Add a b:1 ^c", after the placeholders x and p. An Enter's line ends with its frame.
std::string graphOf(const std::vector<std::string>& lines) {
  std::string graph = R"(node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
                         node { name: 'p' op: 'Placeholder' attr { key: 'dtype' value { type: DT_BOOL } } })";
  for (const std::string& line : lines) {
    std::istringstream words(line);
    std::string name;
    std::string op;
    words >> name >> op;
    graph += fmt::format("node {{ name: '{}' op: '{}'", name, op);
    for (std::string word; words >> word;) {
      graph += op == "Enter" && words.eof() ? fmt::format(" attr {{ key: 'frame_name' value {{ s: '{}' }} }}", word)
                                            : fmt::format(" input: '{}'", word);
    }
    graph += " }\n";
  }
  return graph;
}

SameDiff fromLines(const std::vector<std::string>& lines) { return fromText(graphOf(lines)); }

/// A loop over m, without the NextIteration "next" and the Exit.
SameDiff loopWith(std::vector<std::string> lines) {
  lines.insert(lines.end(), {"e Enter x f", "q Enter p f", "m Merge e next", "c LoopCond q", "s Switch m c"});
  return fromLines(lines);
}

}  // namespace

TEST_CASE("frames and lists give TensorFlow's results and gradients", "[tensorflow][frames]") {
  for (const nlohmann::json& record : recordedFrames()) {
    DYNAMIC_SECTION(record["label"].get<std::string>()) {
      const SameDiff sd = fromText(record["graph"]);
      const TensorMap feeds = recordedFeeds(record);
      for (const auto& [name, expected] : record["results"].items()) {
        CHECK_THAT(sd.outputSingle(feeds, name), CloseTo(recordedTensor(expected)));
        if (!record.contains("stop")) continue;
        CHECK_FAILS(sd.outputSingle(recordedFeeds(record["stop"]), name), record["stop"]["message"].get<std::string>());
      }
      if (record.contains("form")) {
        const bool isScan = record["form"] == "scan";
        CHECK_THAT(sd.dump(),
                   ContainsSubstring(isScan ? "scan(" : "loop(") && !ContainsSubstring(isScan ? "loop(" : "scan("));
      }
      if (record.contains("gradient")) {
        const std::string loss = record["gradient"]["of"];
        CHECK_THAT(sd.calculateGradients(feeds, loss, {"x0"}).at("x0"), CloseTo(recordedTensor(record["gradient"])));
      }
    }
  }
}

TEST_CASE("what frames become is saved and exported", "[tensorflow][frames]") {
  const ScratchFolder folder;
  for (const nlohmann::json& record : recordedFrames()) {
    const std::string label = record["label"];
    if (label != "sequences of different lengths" && label != "lowered loops and branches") continue;
    for (const char* file : {"model.ddg", "model.onnx"}) {
      CAPTURE(label, file);
      fromText(record["graph"]).save(folder / file);
      for (const auto& [name, expected] : record["results"].items()) {
        CHECK_THAT(SameDiff::load(folder / file).outputSingle(recordedFeeds(record), name),
                   CloseTo(recordedTensor(expected)));
      }
    }
  }
}

TEST_CASE("the Merges of a branch share its random draws", "[tensorflow][frames]") {
  const SameDiff sd = fromLines({"s Switch x p", "sizes Shape s:1", "draw RandomUniform sizes", "negated Neg draw",
                                 "a Merge s draw", "b Merge s negated", "y Add a b"});
  CHECK_THAT(sd.outputSingle({{"x", f32({1, 2})}, {"p", Tensor::scalar(true)}}, "y"), equalTo(f32({0, 0})));
}

TEST_CASE("what frames leave unread is neither an input nor an output", "[tensorflow][frames]") {
  const SameDiff sd = fromText(
      graphOf({"s Switch x p", "spare Switch p p", "pivot Identity spare:1", "a Neg s:1", "y Merge s a"}) +
      "node { name: 'unused_control_flow_input' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }");
  REQUIRE(sd.outputs().size() == 1);
  CHECK(sd.outputs()[0].name() == "y");
  CHECK(sd.variables(VariableType::placeholder).size() == 2);
}

TEST_CASE("frames that are not well nested are refused with the node's name", "[tensorflow][frames]") {
  const auto refusal = [](std::string_view node, std::string_view reason) {
    return fmt::format("{}: the frames are not well nested: {}", node, reason);
  };
  CHECK_FAILS(fromLines({"s Switch x p", "y Add s s:1"}), refusal(R"(Add "y")", "its inputs lie in different"));
  CHECK_FAILS(fromLines({"s Switch x p", "y Neg s"}), refusal(R"(Switch "s")", "no Merge or Exit"));
  CHECK_FAILS(fromLines({"y Merge x x"}), refusal(R"(Merge "y")", "none of its inputs"));
  CHECK_FAILS(fromLines({"s Switch x p", "y Merge s s"}), refusal(R"(Merge "y")", "it must have one input from each"));
  CHECK_FAILS(fromLines({"s Switch x p", "y Merge s s:2"}), refusal(R"(Merge "y")", "it must have one input"));
  CHECK_FAILS(fromLines({"y Exit x"}), refusal(R"(Exit "y")", "its input must be"));
  CHECK_FAILS(fromLines({"n NextIteration x", "y Merge x n"}), refusal(R"(Merge "y")", "it must merge"));
  CHECK_FAILS(fromLines({"y Switch x"}), R"(Switch "y": it cannot have 1 inputs)");

  CHECK_FAILS(loopWith({"next NextIteration s:1"}), refusal(R"(Enter "e")", "its loop has no Exit"));
  CHECK_FAILS(loopWith({"next NextIteration s:1", "y Exit s:1"}), refusal(R"(Exit "y")", "its input must be"));
  CHECK_FAILS(loopWith({"next NextIteration s", "y Exit s"}),
              refusal(R"(NextIteration "next")", "it is not in the body"));
  CHECK_FAILS(loopWith({"a Add s:1 x", "next NextIteration a", "y Exit s"}), refusal(R"(Add "a")", "its inputs lie"));
  CHECK_FAILS(loopWith({"next NextIteration s:1", "y Exit s", "z Neg next"}), refusal(R"(Neg "z")", "only a Merge"));
  CHECK_FAILS(loopWith({"next NextIteration s:1", "y Exit s", "again Enter y f"}), "depends on itself");
}

TEST_CASE("a TensorArray whose flows leave out a write is refused", "[tensorflow][frames]") {
  CHECK_FAILS(
      fromLines({"i Size x", "a TensorArrayV3 i", "w TensorArrayWriteV3 a i x a:1", "y TensorArrayReadV3 a i a:1 ^w"}),
      R"(TensorArrayWriteV3 "w": no op on its TensorArray takes the flow)");
  CHECK_FAILS(fromLines({"y TensorArraySizeV3 x x"}), R"("y": its first input must be a TensorArray)");
  CHECK_FAILS(fromLines({"i Size x", "a TensorArrayV3 i", "y TensorArrayReadV3 a i a:1"}), "nothing was written");
}

TEST_CASE("frames keep to the limits", "[tensorflow][frames]") {
  const auto nestedBranches = [](int depth) {
    std::vector<std::string> lines = {"s0 Switch p p", fmt::format("m{} Identity s{}", depth, depth - 1)};
    for (int i = 0; i < depth; ++i) {
      if (i > 0) lines.push_back(fmt::format("s{0} Switch s{1} s{1}", i, i - 1));
      lines.push_back(fmt::format("m{0} Merge m{1} s{0}:1", i, i + 1));
    }
    return fromLines(lines);
  };
  CHECK_THAT(nestedBranches(5).outputSingle({{"p", Tensor::scalar(false)}}, "m0"), equalTo(Tensor::scalar(false)));
  CHECK_FAILS(nestedBranches(1000), "nesting");
  const ScopedLimits limits({.expandedNodes = 10});
  CHECK_FAILS(nestedBranches(5), "expandedNodes");
}
