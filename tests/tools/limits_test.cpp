// Small files that demand too much. The tools get little memory and time, so a refusal has to come before the work.

#include <fmt/ranges.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"
#include "tests/tools/workbench.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

#if __has_feature(address_sanitizer)
/// The sanitizer reserves terabytes of addresses, and is slow.
const std::vector<std::string> kCaps = {"prlimit", "--cpu=100"};
#else
const std::vector<std::string> kCaps = {"prlimit", "--cpu=10", "--data=1000000000"};
#endif

struct Capped : Workbench {
  std::string refusal(const std::vector<std::string>& arguments) const {
    std::vector<std::string> command = kCaps;
    command.insert(command.end(), {buildFolder() / "bin/graph-run", "--threads=1"});
    command.insert(command.end(), arguments.begin(), arguments.end());
    const Outcome outcome = runProgram(command, path());
    CHECK(outcome.status == 1);
    return outcome.err;
  }

  void expectRefusal(const std::string& limit, const onnx::ModelProto& model,
                     std::vector<std::string> flags = {}) const {
    flags.push_back(write("greedy.onnx", model.SerializeAsString()));
    CHECK_THAT(refusal(flags),
               ContainsSubstring(fmt::format("Limits::{0} with setLimits, or pass --limit {0}=N", limit)));
  }
};

onnx::ModelProto filled(const std::string& sizes, int rank) {
  return onnxModel(
      fmt::format("() => (float y) <int64[{}] s = {{{}}}> {{ c = ConstantOfShape(s)  y = Exp(c) }}", rank, sizes));
}

/// Each function calls the next one that many times.
onnx::ModelProto nestedCalls(int levels, int calls) {
  std::string text = "(float x) => (float y) { y = local.f0(x) }";
  for (int level = 0; level <= levels; ++level) {
    text += fmt::format(R"(<domain: "local", opset_import: ["": 22, "local": 1]> f{} (v0) => (v{}) {{)", level, calls);
    const std::string callee = level < levels ? fmt::format("local.f{}", level + 1) : "Neg";
    for (int call = 0; call < calls; ++call) text += fmt::format(" v{} = {}(v{})", call + 1, callee, call);
    text += "}";
  }
  return onnxModel(text);
}

}  // namespace

TEST_CASE_METHOD(Capped, "too many axes or elements are refused", "[limits]") {
  const std::string ones = fmt::format("{}", fmt::join(std::vector(33, 1), ","));
  expectRefusal("rank", filled(ones, 33));
  CHECK_THAT(output({"graph-run", "greedy.onnx", "--limit", "rank=33"}), ContainsSubstring("\"y\": f32[1,1,"));
  expectRefusal("elements", filled("1000000, 1000000", 2));
  expectRefusal("elements", filled("1000000, 0, 1000000", 3));
}

TEST_CASE_METHOD(Capped, "a plan that needs more memory than there is is refused", "[limits]") {
  expectRefusal("memoryBytes", filled("100000, 100000", 2), {"--limit=memoryBytes=8000000000"});
  expectRefusal("memoryBytes", filled("100000, 100000", 2), {"--limit=memoryBytes=8000000000", "--no-optimize"});
}

#if !__has_feature(address_sanitizer)
TEST_CASE_METHOD(Capped, "an allocation that fails names its node", "[limits]") {
  write("large.onnx", filled("20000, 20000", 2).SerializeAsString());
  CHECK_THAT(refusal({"large.onnx"}), ContainsSubstring("cannot allocate") && ContainsSubstring("\"y\""));
}
#endif

TEST_CASE_METHOD(Capped, "functions that nest or expand too far are refused", "[limits]") {
  expectRefusal("nesting", nestedCalls(5000, 1));
  expectRefusal("expandedNodes", nestedCalls(30, 2));
  expectRefusal("nodes", nestedCalls(30, 2), {"--limit=nodes=10000"});
}

TEST_CASE_METHOD(Capped, "branches that nest too far are refused", "[limits]") {
  std::string body = "y0 = Identity(c)";
  for (int level = 1; level <= 60; ++level) {
    body = fmt::format(
        "y{0} = If(c) <then_branch = t () => (bool y{1}) {{ {2} }}, "
        "else_branch = e () => (bool n{0}) {{ n{0} = Not(c) }}>",
        level, level - 1, body);
  }
  expectRefusal("nesting", onnxModel("(bool c) => (bool y60) {" + body + "}"));
}

TEST_CASE_METHOD(Capped, "sparse and compressed tensors that unpack too far are refused", "[limits]") {
  onnx::ModelProto model = onnxModel("() => (float y) { y = Exp(w) }");
  onnx::SparseTensorProto& sparse = *model.mutable_graph()->add_sparse_initializer();
  sparse.add_dims(int64_t{1} << 33);
  sparse.mutable_values()->set_name("w");
  sparse.mutable_values()->set_data_type(onnx::TensorProto::FLOAT);
  sparse.mutable_values()->add_dims(0);
  expectRefusal("unpackedBytes", model);

  const std::string archive = sourceFolder() / "tests/graph/io/data/layouts_compressed.npz";
  CHECK_THAT(refusal({"model.txtpb", "--input", archive, "--limit=unpackedBytes=500"}),
             ContainsSubstring("Limits::unpackedBytes"));
}

TEST_CASE_METHOD(Capped, "an endless loop ends at the deadline", "[limits]") {
  write("endless.onnx", onnxModel(R"(() => (float y) <bool yes = {1}, float start = {0}> {
    y = Loop("", yes, start) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c)  w = Cos(v) }> })")
                            .SerializeAsString());
  CHECK_THAT(refusal({"endless.onnx", "--timeout=0.2"}), ContainsSubstring("stopped at its deadline"));
}

TEST_CASE_METHOD(Capped, "an unknown limit is named with the known ones", "[limits]") {
  CHECK_THAT(refusal({"model.txtpb", "--limit=ranks=3"}),
             ContainsSubstring("\"ranks\"; the limits are rank, elements"));
}
