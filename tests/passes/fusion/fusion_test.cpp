#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "ops/support/known_ops.h"
#include "passes/fusion/fuse_epilogues.h"
#include "passes/fusion/fuse_loops.h"
#include "passes/fusion/sink_permutes.h"
#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The target's loops take all but `tan`, and its matmuls take `add` and `relu` as post-ops.
struct Fusing : Sketch {
  Graph withLoops(const Variables& outputs) const {
    const auto canFuse = [](const Graph&, const Node& node) { return node.op->name != "tan"; };
    return after([&](Graph& graph) { fuseLoops(graph, canFuse); }, outputs);
  }
  std::string loops(const Variables& outputs) const { return opsOf(withLoops(outputs)); }

  std::string epilogues(const Variables& outputs) const {
    const auto isPostOp = [](const Graph&, const Node& head, const Node& next, ValueId) {
      return head.is(kMmul) && (next.is(kAdd) || next.is(kRelu));
    };
    const auto fuse = [&](Graph& graph) {
      sinkPermutes(graph, isPostOp);
      fusePostOps(graph, isPostOp);
    };
    return opsOf(after(fuse, outputs));
  }

  std::string epilogueLoops(const Variables& outputs) const {
    const auto fuse = [&](Graph& graph) {
      fuseLoops(graph, [](const Graph&, const Node& node) {
        return node.op->traits.elementwise || node.op->traits.reduction;
      });
      fuseEpilogues(graph, [](const Graph&, const Node& node) { return node.is(kMmul); });
    };
    return opsOf(after(fuse, outputs));
  }

  SDVariable x = random({4, 4});
  SDVariable y = random({4, 4});
  SDVariable row = random({4});
};

}  // namespace

TEST_CASE_METHOD(Fusing, "a chain with broadcasts, two outputs and a reduction is one loop", "[passes]") {
  const SDVariable inner = tanh(x * row);
  CHECK(loops({inner, sum(inner + y, {0})}) == "fused_loop{mul tanh add sum}");
}

TEST_CASE_METHOD(Fusing, "readers of one array share a loop", "[passes]") {
  CHECK(loops({exp(x), sin(x)}) == "fused_loop{exp sin}");
}

TEST_CASE_METHOD(Fusing, "a loop ends at a reduction", "[passes]") {
  CHECK(loops({x / sum(exp(x), {0}, KeepDims::yes)}) == "fused_loop{exp sum} fused_loop{div}");
}

TEST_CASE_METHOD(Fusing, "loops that pass on only what belongs to the same rows are nested", "[passes]") {
  const SDVariable totals = sum(exp(x), {1});
  CHECK(loops({x / reshape(totals, {4, 1})}) == "fused_loop{fused_loop{exp sum} reshape fused_loop{div}}");
  CHECK(loops({x / totals}) == "fused_loop{exp sum} fused_loop{div}");
}

TEST_CASE_METHOD(Fusing, "64-bit elements have loops of their own", "[passes]") {
  CHECK(loops({castTo(-castTo(exp(x), DType::f64), DType::f32)}) ==
        "fused_loop{fused_loop{exp} fused_loop{cast neg cast}}");
}

TEST_CASE_METHOD(Fusing, "logic on masks stays in a loop of 64-bit elements", "[passes]") {
  const SDVariable wide = castTo(x, DType::f64);
  CHECK(loops({where(logicalNot(wide > 0), wide, 0)}) == "fused_loop{cast gt not where}");
}

TEST_CASE_METHOD(Fusing, "a loop does not close a cycle through a node outside it", "[passes]") {
  const SDVariable a = exp(x);
  CHECK(loops({a + mmul(a, y)}) == "fused_loop{exp} mmul fused_loop{add}");
}

TEST_CASE_METHOD(Fusing, "a value that only a later loop reads is computed there", "[passes]") {
  const SDVariable early = sin(x);
  CHECK(loops({early * mmul(x, y)}) == "mmul fused_loop{sin mul}");
}

TEST_CASE_METHOD(Fusing, "a later loop duplicates a cheap producer", "[passes]") {
  const SDVariable cheap = x * 2 + 1;
  CHECK(loops({mmul(exp(cheap), y) * cheap}) == "fused_loop{mul add exp} mmul fused_loop{mul add mul}");
}

TEST_CASE_METHOD(Fusing, "a value is stored if recomputing it would cost more", "[passes]") {
  const auto usedTwice = [&](const SDVariable& value) { return loops({mmul(exp(value), y) / value}); };
  CHECK(usedTwice(sin(x)) == "fused_loop{sin exp} mmul fused_loop{div}");
  CHECK(usedTwice(x + y) == "fused_loop{add exp} mmul fused_loop{div}");
  const SDVariable mask = x > 0;
  CHECK(loops({where(mask, mmul(where(mask, y, 0), y), 1)}) == "fused_loop{gt where} mmul fused_loop{where}");
  const SDVariable result = x + 1;
  CHECK(loops({result, mmul(exp(result), y) / result}) == "fused_loop{add exp} mmul fused_loop{div}");
}

TEST_CASE_METHOD(Fusing, "an op that the target refuses stays outside", "[passes]") {
  CHECK(loops({exp(tan(sin(x)))}) == "fused_loop{sin} tan fused_loop{exp}");
}

TEST_CASE_METHOD(Fusing, "work on weights alone is kept apart from work on inputs", "[passes]") {
  CHECK(loops({x * exp(variable(randomTensor(DType::f32, {4, 4}, 9)))}) == "fused_loop{exp} fused_loop{mul}");
}

TEST_CASE_METHOD(Fusing, "a very long chain is cut into loops", "[passes]") {
  SDVariable chain = x;
  for (size_t i = 0; i < kMaxLoopNodes + 1; ++i) chain = sin(chain);
  const Graph fused = withLoops({chain});
  CHECK(countOf(*fused.producer(fused.outputs()[0]).regions[0], "fused_loop") == 2);
}

TEST_CASE_METHOD(Fusing, "a matmul takes the chain that its kernel can apply", "[passes]") {
  CHECK(epilogues({tanh(nn::relu(mmul(x, y) + row))}) == "fused_epilogue{mmul add relu} tanh");
}

TEST_CASE_METHOD(Fusing, "a matmul's chain ends at a value that is needed elsewhere", "[passes]") {
  const SDVariable biased = mmul(x, y) + row;
  CHECK(epilogues({nn::relu(biased), biased}) == "fused_epilogue{mmul add} relu");
}

TEST_CASE_METHOD(Fusing, "a matmul's chain ends where the shape grows", "[passes]") {
  CHECK(epilogues({mmul(x, y) + random({2, 4, 4})}) == "mmul add");
}

TEST_CASE_METHOD(Fusing, "of two matmuls that meet, the later takes the sum", "[passes]") {
  const SDVariable first = mmul(x, y);
  CHECK(epilogues({first + mmul(y, x)}) == "mmul fused_epilogue{mmul add}");
}

TEST_CASE_METHOD(Fusing, "a permute moves behind the ops that a kernel can take as post-ops", "[passes]") {
  const SDVariable product = mmul(random({2, 3, 4}), x);
  const SDVariable moved = permute(product, {1, 2, 0});
  CHECK(epilogues({nn::relu(moved + random({2}))}) == "reshape permute fused_epilogue{mmul add relu} permute");
  CHECK(epilogues({moved + permute(random({2, 3, 4}), {1, 2, 0})}) == "fused_epilogue{mmul add} permute");
  CHECK(epilogues({tanh(moved)}) == "mmul permute tanh");
  CHECK(epilogues({nn::relu(moved), moved}) == "mmul permute relu");
  CHECK(epilogues({nn::relu(moved), product}) == "mmul permute relu");
  CHECK(epilogues({moved + random({2, 1, 1, 1})}) == "mmul permute add");
}

TEST_CASE_METHOD(Fusing, "a matmul takes the elementwise loop that first reads it", "[passes]") {
  const SDVariable z = mmul(x, y);
  CHECK(epilogueLoops({z * tanh(z)}) == "fused_epilogue{mmul tanh mul}");
  CHECK(epilogueLoops({mmul(tanh(z), z)}) == "fused_epilogue{mmul tanh} mmul");
  CHECK(epilogueLoops({tanh(z) * mmul(y, x)}) == "mmul fused_epilogue{mmul tanh mul}");
}

TEST_CASE_METHOD(Fusing, "a matmul takes no loop that reduces, broadcasts it or needs another of its readers",
                 "[passes]") {
  const SDVariable z = mmul(x, y);
  CHECK(epilogueLoops({sum(tanh(z), {0})}) == "mmul fused_loop{tanh sum}");
  CHECK(epilogueLoops({z * random({2, 4, 4})}) == "mmul fused_loop{mul}");
  CHECK(epilogueLoops({z * mmul(z, y)}) == "mmul fused_epilogue{mmul mul}");
}
