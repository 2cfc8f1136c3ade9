#include <thread>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "graph/build.h"
#include "graph/tensor/limits.h"
#include "ops/support/known_ops.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// One layer of attention with a cache, and four heads of queries on two of keys.
struct Decoding {
  Decoding() {
    const SDVariable tokens = sd.placeHolder("tokens", DType::i64, {"batch", "length"});
    const auto headsOf = [&](const std::string& name, int64_t heads) {
      const SDVariable table = sd.var(name + " table", randomTensor(DType::f32, {10, heads, 16}, name.size()));
      return permute(gather(table, tokens), {0, 2, 1, 3});
    };
    const auto cached = [&](const std::string& name) {
      const SDVariable past = sd.placeHolder("past." + name, DType::f32, {"batch", 2, "past", 16});
      return concat({past, headsOf(name, 2)}, 2).rename("present." + name);
    };
    keys = cached("key");
    const SDVariable values = cached("value");
    const SDVariable seen = sizeAt(sd.getVariable("past.key"), 2);
    nn::dotProductAttention(headsOf("queries", 4), keys, values, {.causal = true, .queryOffset = seen}).rename("y");
    lastRow = stridedSlice(sd.getVariable("y"), {-1}, {INT64_MAX}, {1}, {2});
  }

  Session start(const std::string& last = "y") const {
    return sd.compile({"y", "present.key", "present.value", last}).session({{"present.*", "past.*"}});
  }

  static TensorMap step(const Sizes& tokens) { return {{"tokens", i64({1, std::ssize(tokens)}, tokens)}}; }

  /// For the last token, from one call without a past.
  Tensor expected(const Sizes& tokens) const {
    TensorMap feeds = step(tokens);
    feeds["past.key"] = feeds["past.value"] = Tensor::zeros(DType::f32, {1, 2, 0, 16});
    return sd.outputSingle(feeds, lastRow);
  }

  SameDiff sd;
  SDVariable keys;
  SDVariable lastRow;
};

/// Passes on its operand, and shows it to `look`.
OpDef observer(const std::function<void(const Tensor&)>& look) {
  return {.name = "observer",
          .operands = {Role::data},
          .inferTypes = kIdentity.inferTypes,
          .inferShapes = kIdentity.inferShapes,
          .eval = [=](const EvalContext& c) {
            look(c.input());
            std::ranges::copy(c.input().bytes(), c.output().mutableBytes().begin());
          }};
}

}  // namespace

TEST_CASE_METHOD(Decoding, "a session decodes as one call on all tokens does", "[session]") {
  sd.setCompileOptions({.optimize = GENERATE(true, false)});
  Session session = start();
  CHECK(session.stateNames() == std::vector<std::string>{"past.key", "past.value"});
  Sizes tokens = {3, 1, 4};
  CHECK(session.run(step(tokens)).size() == 1);
  for (int64_t i = 0; i < 40; ++i) {
    tokens.push_back(i * 7 % 10);
    CHECK_THAT(session.run(step({tokens.back()})).at("y"), CloseTo(expected(tokens)));
  }
  CHECK(session.length() == 43);
  TensorMap all = step(tokens);
  all["past.key"] = Tensor::zeros(DType::f32, {1, 2, 0, 16});
  CHECK_THAT(session.state("past.key"), equalTo(sd.outputSingle(all, keys)));
}

TEST_CASE_METHOD(Decoding, "a cache moves only when its room is doubled", "[session]") {
  std::vector<const std::byte*> addresses;
  const OpDef op = observer([&](const Tensor& cache) { addresses.push_back(cache.bytes().data()); });
  SDVariable seen = applyOp(op, {permute(keys, {2, 0, 1, 3})});
  // A graph that is cut, where a size depends on data, appends in place too.
  if (GENERATE(false, true))
    seen = concat({reshape(seen, {-1}), castTo(reshape(nonzero(sd.getVariable("tokens")), {-1}), DType::f32)}, 0);
  Session session = start(seen.name());
  session.run(step({1, 2, 3, 4}));
  for (int i = 0; i < 250; ++i) session.run(step({5}));
  CHECK(std::ranges::unique(addresses).begin() - addresses.begin() <= 7);
}

TEST_CASE_METHOD(Decoding, "a session is cut back, copied and reset", "[session]") {
  Session session = start();
  session.run(step({1, 2, 3, 4, 5}));
  session.truncate(3);
  Session copy = session;
  CHECK_THAT(session.run(step({6})).at("y"), CloseTo(expected({1, 2, 3, 6})));
  CHECK_THAT(copy.run(step({7})).at("y"), CloseTo(expected({1, 2, 3, 7})));
  CHECK_THAT(session.run(step({8})).at("y"), CloseTo(expected({1, 2, 3, 6, 8})));
  session.truncate(100);
  CHECK(session.length() == 5);
  CHECK_FAILS(session.truncate(-1), "the length -1");

  session.reset();
  CHECK(session.length() == 0);
  CHECK_FAILS(session.state("past.key"), "no value before the first call");
  CHECK_THAT(session.run(step({9})).at("y"), CloseTo(expected({9})));

  TensorMap resumed = step({0});
  for (const std::string& name : copy.stateNames()) resumed[name] = copy.state(name);
  CHECK_THAT(session.run(resumed).at("y"), CloseTo(expected({1, 2, 3, 7, 0})));
}

TEST_CASE_METHOD(Decoding, "a call that fails or is cancelled leaves the states as they were", "[session]") {
  std::stop_source source;
  bool stops = false;
  const OpDef op = observer([&](const Tensor&) {
    if (stops) source.request_stop();
    checkCancelled();
  });
  Session session = start(applyOp(op, {sd.getVariable("y")}).name());
  session.run(step({1, 2, 3}));
  const Tensor before = session.state("past.value");

  CHECK_FAILS(session.run(step({10})), "index 10 is out of range");
  CHECK_FAILS(session.run({{"tokens", i64({2, 1}, {1, 1})}}),
              R"(input "past.key" is f32[1,2,3,16], but it needs f32[batch,2,past,16])");
  TensorMap wrong = step({1});
  wrong["past.value"] = Tensor::zeros(DType::f32, {1, 3, 3, 16});
  CHECK_FAILS(session.run(wrong), R"(input "past.value" is f32[1,3,3,16], but it needs)");
  {
    const CancelScope scope(source.get_token());
    stops = true;
    CHECK_THROWS_AS(session.run(step({4})), Cancelled);
  }
  CHECK_THAT(session.state("past.value"), equalTo(before));
  CHECK_THAT(session.run(step({5})).at("y"), CloseTo(expected({1, 2, 3, 5})));
}

TEST_CASE_METHOD(Decoding, "sessions of one executable run side by side", "[session]") {
  const Executable executable = sd.compile({"y", "present.key", "present.value"});
  std::array<Tensor, 3> results;
  {
    std::vector<std::jthread> threads;
    for (int64_t own = 0; own < std::ssize(results); ++own) {
      threads.emplace_back([&, own] {
        Session session = executable.session({{"present.*", "past.*"}});
        for (int64_t i = 0; i < 30; ++i) results[own] = session.run(step({i % 2 * own})).at("y");
      });
    }
  }
  for (int64_t own = 0; own < std::ssize(results); ++own) {
    Sizes tokens;
    for (int64_t i = 0; i < 30; ++i) tokens.push_back(i % 2 * own);
    CHECK_THAT(results[own], CloseTo(expected(tokens)));
  }
}

TEST_CASE("a recurrent state starts as zeros, and cannot be cut back", "[session]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 2});
  const SDVariable next = (sd.placeHolder("h", DType::f32, {"batch", 2}) * 2 + x).rename("next");
  Session session = sd.compile({next, sum(next).rename("y")}).session({{"next", "h"}});
  for (const double total : {3, 9, 21})
    CHECK(session.run({{"x", f32({1, 2}, {1, 2})}}).at("y").item<double>() == total);
  CHECK_THAT(session.state("h"), equalTo(f32({1, 2}, {7, 14})));
  CHECK_FAILS(session.truncate(1), R"(the state "h" is no cache)");
  CHECK_FAILS(session.state("g"), R"(there is no state named "g")");
}

TEST_CASE("what cannot be carried is named", "[session]") {
  SameDiff sd;
  const SDVariable h = sd.placeHolder("h", DType::f32, {"n", 2});
  const Executable executable = sd.compile({exp(h).rename("a"), sin(h).rename("b"), sum(h, {1}).rename("flat")});
  CHECK_FAILS(executable.session({{"next*", "h"}}), R"(no output matches "next*")");
  CHECK_FAILS(executable.session({{"a", "g"}}), R"(there is no input named "g")");
  CHECK_FAILS(executable.session({{"a", "h"}, {"b", "h"}}), R"(two outputs are carried to input "h")");
  CHECK_FAILS(executable.session({{"flat", "h"}}), R"(output "flat" is f32[n], so it cannot be carried)");
  CHECK_FAILS(executable.session({{"a", "h"}}).run({}), R"(the state "h" is f32[n,2], and no feed tells)");
}

TEST_CASE("a session refuses to cut back what was not appended", "[session]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"new"});
  const SDVariable past = sd.placeHolder("past", DType::f32, {"seen"});
  const auto afterTwoCalls = [&](const std::vector<SDVariable>& outputs, const std::vector<Carry>& carried) {
    Session session = sd.compile(outputs).session(carried);
    session.run({{"x", f32({1, 2})}});
    session.run({{"x", f32({3})}});
    return session;
  };
  for (const SDVariable& next : {concat({x, past}, 0), concat({past * 0.5, x}, 0)}) {
    CHECK_FAILS(afterTwoCalls({next}, {{next.name(), "past"}}).truncate(2),
                "changed earlier rows of the state \"past\"");
  }
  const SDVariable once = concat({past, x}, 0);
  const SDVariable twice = concat({sd.placeHolder("other", DType::f32, {"doubled"}), x, x}, 0);
  Session uneven = afterTwoCalls({once, twice}, {{once.name(), "past"}, {twice.name(), "other"}});
  CHECK_FAILS(uneven.truncate(2), "has 3 rows and another has 6");
  CHECK(uneven.length() == 6);
}

TEST_CASE("a cache may grow in one branch alone", "[session]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {1, "new"});
  const SDVariable past = sd.placeHolder("past", DType::f32, {1, "seen"});
  const SDVariable next = ifCond(
      sd.placeHolder("has_past", DType::boolean, {}), [&] { return concat({past, x}, 1); },
      [&] { return identity(x); });
  Session session = sd.compile({next}).session({{next.name(), "past"}});
  session.run({{"x", f32({1, 2}, {1, 2})}, {"has_past", Tensor::scalar(false)}});
  session.run({{"x", f32({1, 2}, {3, 4})}, {"has_past", Tensor::scalar(true)}});
  session.truncate(3);
  CHECK_THAT(session.state("past"), CloseTo(f32({1, 3}, {1, 2, 3})));
}
