#include <dodiff/indexing.h>
#include <dodiff/logic.h>

#include "graph/build.h"
#include "ops/nn/packed_bits.h"
#include "tests/ops/case.h"
#include "tests/ops/onnx_node.h"

namespace dodiff::test {
namespace {

Tensor u8(const Sizes& shape, const std::vector<double>& values) { return tensorOf(DType::u8, shape, values); }
Tensor i8(const Sizes& shape, const std::vector<double>& values) { return tensorOf(DType::i8, shape, values); }

/// A node whose first input is fed, and whose others are constants.
Builder node(const std::string& name, const std::vector<Tensor>& others, const ForeignAttributes& attributes = {}) {
  return [=](Var x) {
    Variables inputs = {x};
    for (const Tensor& other : others) inputs.push_back(constantBeside(x, other));
    return onnxNode(name, inputs, attributes);
  };
}

void linearRows(Table& t) {
  const Tensor two = f32({}, {2});
  t.add("ties and saturation", node("QuantizeLinear", {two, u8({}, {1})}), {f32({1, 3, 5, -8, 1000, kInf})})
      .gives(u8({6}, {1, 3, 3, 0, 255, 255}))
      .atKink();
  t.add("a scale for each row", node("QuantizeLinear", {f32({1, 4}), i8({2}, {0, -1})}, {{"axis", 0}}),
        {f32({2, 2}, {-200, 8, 8, -8})})
      .gives(i8({2, 2}, {-128, 8, 1, -3}))
      .atKink();
  t.add("to 16 bits", node("QuantizeLinear", {two}, {{"output_dtype", 5}}), {f32({-1024, 1e6})})
      .gives(tensorOf(DType::i16, {2}, {-512, 32767}))
      .atKink()
      .onlyInF32();
  t.add("a short last block", node("DequantizeLinear", {f32({1, 2}, {1, 10}), u8({1, 2}, {0, 4})}, {{"block_size", 2}}),
        {u8({1, 3}, {1, 2, 3})})
      .gives(f32({1, 3}, {1, 2, -10}));
  t.add("a scale that is fed",
        [](Var scale) { return onnxNode("DequantizeLinear", {constantBeside(scale, i8({2}, {3, -1})), scale}); },
        {f32({}, {2})})
      .gives(f32({6, -2}))
      .hasGradients({f32({}, {2})});
  t.add("32 bits", node("DequantizeLinear", {two, i32({}, {1 << 30})}), {i32({(1 << 30) + 1})}).gives(f32({2}));
  t.add("too many scales", node("DequantizeLinear", {f32({1, 2, 3})}), {u8({1, 2}, {1, 2})}).fails("does not fit");
  t.add("a range of its own", node("DynamicQuantizeLinear", {}), {f32({-10, 1, 500})})
      .gives({u8({3}, {0, 5, 255}), two, u8({}, {5})})
      .onlyInF32()
      .atKink();
  t.add("a range of zeros", node("DynamicQuantizeLinear", {}), {f32({0, 0})})
      .gives({u8({2}, {0, 0}), f32({}, {1}), u8({}, {0})})
      .atKink();
}

void productRows(Table& t) {
  const Tensor a = u8({2, 2}, {1, 2, 3, 4});
  const Tensor b = i8({2, 2}, {1, -1, 2, 5});
  t.add("zero points for rows and columns", node("MatMulInteger", {b, u8({2}, {1, 2}), i8({2}, {0, 1})}), {a})
      .gives(i32({2, 2}, {2, 4, 5, 6}));
  // These sums are odd and above 2^24, so f32 cannot hold them.
  const auto brightest = [](const Sizes& shape) { return Tensor::full(DType::u8, shape, 255); };
  t.add("a long product", node("MatMulInteger", {brightest({601, 1})}), {brightest({1, 601})})
      .gives(i32({1, 1}, {39'080'025}));
  t.add("a long product of unknown depth", [](Var x, Var y) { return onnxNode("MatMulInteger", {x, y}); },
        {brightest({1, 601}), brightest({601, 1})})
      .gives(i32({1, 1}, {39'080'025}));
  t.add("too long on the left", node("MatMulInteger", {brightest({512, 1})}), {brightest({1, 513})})
      .fails("inner sizes");
  t.add("a product of 32 bits", node("MatMulInteger", {b}), {i32({1, 2}, {1, 2})}).fails("needs i8 or u8");
  t.add("a deep convolution in groups", node("ConvInteger", {brightest({2, 61, 3, 3})}, {{"group", 2}}),
        {brightest({1, 122, 3, 3})})
      .gives(i32({1, 2, 1, 1}, {35'698'725, 35'698'725}));

  const Tensor half = f32({}, {0.5});
  const Tensor one = f32({}, {1});
  t.add("QLinearMatMul", node("QLinearMatMul", {half, u8({}, {0}), b, one, i8({}, {0}), one, u8({}, {10})}), {a})
      .gives(u8({2, 2}, {12, 14, 16, 18}));
  t.add("padding is the zero point",
        node("QLinearConv",
             {half, u8({}, {10}), i8({2, 1, 2}, {1, 1, 2, 0}), f32({2, 4}), i8({2}, {0, 0}), one, u8({}, {100}),
              i32({0, -1})},
             {{"pads", Sizes{1, 0}}}),
        {u8({1, 1, 2}, {11, 13})})
      .gives(u8({1, 2, 2}, {101, 104, 98, 102}));
}

void gradientRows(Table& t) {
  const auto withStep = [](const std::string& op, Var x, Var step) {
    return onnxNode(op, {x, step, constantBeside(x, i8({}, {1}))})[0];
  };
  const auto pair = [=](Var x, Var step) {
    return withStep("DequantizeLinear", withStep("QuantizeLinear", x, step), step);
  };
  // The step gets the rounding error of what is in range, and the bound of what is not.
  t.add("straight through a pair", pair, {f32({1.125, -3.375, 90}), f32({}, {0.5})})
      .gives(f32({1, -3.5, 63}))
      .hasGradients({f32({1, 1, 0}), f32({}, {125.5})})
      .atKink();
  const auto moved = [=](Var x) {
    const SDVariable step = scalarLike(x, 0.5);
    const SDVariable integers = withStep("QuantizeLinear", x, step);
    return withStep("DequantizeLinear", gather(integers, constantBeside(x, i64({1, 1, 2}))), step);
  };
  t.add("straight through integers that move", moved, {f32({1, 2, 3})})
      .gives(f32({2, 2, 3}))
      .hasGradients({f32({0, 2, 1})})
      .atKink();
  t.add("straight through a dynamic product",
        node("com.microsoft.DynamicQuantizeMatMul", {i8({2, 1}, {1, 4}), f32({}, {0.5}), i8({}, {-1})}),
        {f32({1, 2}, {510, 4})})
      .gives(f32({1, 1}, {520}))
      .hasGradients({f32({1, 2}, {1, 2.5})})
      .onlyInF32()
      .atKink();
  const auto convolved = [=](Var x) {
    const SDVariable integers = withStep("QuantizeLinear", x, scalarLike(x, 0.5));
    return castTo(onnxNode("ConvInteger", {integers, constantBeside(x, i8({1, 1, 2}, {3, -1}))})[0], x.dataType());
  };
  t.add("straight through an integer convolution", convolved, {f32({1, 1, 3}, {1, 2, 3})})
      .gives(f32({1, 1, 2}, {4, 8}))
      .hasGradients({f32({1, 1, 3}, {6, 4, -2})})
      .atKink();
}

void contribRows(Table& t) {
  const Tensor half = f32({}, {0.5});
  const Tensor one = f32({}, {1});
  const Tensor b = i8({2, 1}, {1, 2});
  t.add("MatMulIntegerToFloat", node("com.microsoft.MatMulIntegerToFloat", {b, half, f32({3}), u8({}, {1})}),
        {u8({1, 2}, {3, 4})})
      .gives(f32({1, 1}, {12}));
  t.add("DynamicQuantizeMatMul", node("com.microsoft.DynamicQuantizeMatMul", {b, half, i8({}, {0}), f32({1})}),
        {f32({1, 2}, {255, 2.25})})
      .gives(f32({1, 1}, {130.5}))
      .onlyInF32()
      .atKink();
  const std::vector<Tensor> pair = {half, u8({}, {2}), u8({2}, {3, 200}), one, u8({}, {0}), half, u8({}, {1})};
  t.add("QLinearAdd", node("com.microsoft.QLinearAdd", pair), {u8({2}, {6, 4})}).gives(u8({2}, {11, 255}));
  t.add("QLinearMul", node("com.microsoft.QLinearMul", pair), {u8({2}, {6, 0})}).gives(u8({2}, {13, 0}));
  t.add("QLinearGlobalAveragePool",
        node("com.microsoft.QLinearGlobalAveragePool", {one, u8({}, {1}), half, u8({}, {0})}, {{"channels_last", 1}}),
        {u8({1, 2, 2}, {1, 10, 4, 20})})
      .gives(u8({1, 1, 2}, {3, 28}));

  const std::vector<Tensor> inAndOut = {one, u8({}, {100}), f32({}, {0.125}), u8({}, {50})};
  t.add("QLinearSigmoid", node("com.microsoft.QLinearSigmoid", inAndOut), {u8({3}, {0, 100, 200})})
      .gives(u8({3}, {50, 54, 58}));
  t.add("QLinearLeakyRelu", node("com.microsoft.QLinearLeakyRelu", inAndOut, {{"alpha", 0.25}}), {u8({2}, {98, 102})})
      .gives(u8({2}, {46, 66}));
  t.add("QLinearConcat",
        node("com.microsoft.QLinearConcat",
             {u8({}, {1}), u8({1}, {4}), one, u8({}, {0}), u8({1}, {4}), half, u8({}, {2})}, {{"axis", 0}}),
        {half})
      .gives(u8({2}, {9, 3}))
      .atKink()
      .onlyInF32();
  t.add("QGemm",
        node("com.microsoft.QGemm", {half, u8({}, {1}), b.reshape({1, 2}), one, i8({}, {0}), i32({2})},
             {{"transB", 1}, {"alpha", 3.0}}),
        {u8({1, 2}, {3, 4})})
      .gives(f32({1, 1}, {15}));

  // The three weights are 1, 2 and 15, in blocks with the scales 1 and 2.
  const ForeignAttributes sizes = {{"K", 3}, {"N", 1}, {"block_size", 2}};
  const Tensor packed = u8({1, 2, 1}, {0x21, 0x0F});
  const Tensor x = f32({1, 3}, {1, 2, 4});
  t.add("four bits", node("com.microsoft.MatMulNBits", {packed, f32({1, 2})}, sizes), {x})
      .gives(f32({1, 1}, {37}))
      .hasGradients({f32({1, 3}, {-7, -6, 14})});
  t.add("packed zero points", node("com.microsoft.MatMulNBits", {packed, f32({1, 2}), u8({1}, {0xE1})}, sizes), {x})
      .gives(f32({1, 1}, {10}));
  t.add("too few scales", node("com.microsoft.MatMulNBits", {packed, f32({1})}, sizes), {x}).fails("the scales are");

  // All weights are 1. Rounded to steps of 2, the input is 254 and 4.
  const auto ones = [](int64_t level) {
    return node("com.microsoft.MatMulNBits", {Tensor::full(DType::u8, {1, 1, 8}, 0x99), f32({1})},
                {{"K", 2}, {"N", 1}, {"block_size", 16}, {"accuracy_level", level}});
  };
  t.add("an exact input", ones(0), {f32({1, 2}, {254, 3.5})}).gives(f32({1, 1}, {257.5})).onlyInF32();
  t.add("an input that may be rounded", ones(4), {f32({1, 2}, {254, 3.5})})
      .gives(f32({1, 1}, {258}))
      .hasGradients({f32({1, 2}, {1, 1})})
      .onlyInF32()
      .atKink();
}

void packedRows(Table& t) {
  const auto unpacked = [](Packing packing) { return [=](Var x) { return unpackBits(x, packing); }; };
  t.add("signed halves of bytes", unpacked({4, 3, DType::i8}), {u8({2, 2}, {0x87, 0x0F, 0x21, 0xF3})})
      .gives(i8({2, 3}, {7, -8, -1, 1, 2, 3}));
  t.add("quarters of bytes", unpacked({2, 4}), {u8({2, 1}, {0b11100100, 0b00000110})})
      .gives(u8({2, 4}, {0, 1, 2, 3, 2, 1, 0, 0}));
  t.add("too few bytes", unpacked({4, 3}), {u8({1}, {0})}).fails("cannot hold 3 numbers");

  const auto ofFourBits = [](Var x, const Tensor& values) {
    return unpackBits(constantBeside(x, packBits(values, 4)), {4, values.shape().back(), values.dataType()});
  };
  t.add("quantized to four bits",
        [=](Var x) { return onnxNode("QuantizeLinear", {x, scalarLike(x, 2), ofFourBits(x, i8({1}, {1}))}); },
        {f32({-30, 3, 30})})
      .gives(i8({3}, {-8, 3, 7}))
      .atKink();

  // The first block of each row holds 16 codes of 9 and of 1, and the second 16 of 10 and of 2.
  std::vector<double> codes;
  for (const double pair : {0x99, 0xAA, 0x11, 0x22}) codes.insert(codes.end(), 8, pair);
  const auto ends = [=](const Tensor& zeros) {
    return [=](Var indices) {
      Variables inputs = {constantBeside(indices, u8({2, 16}, codes)), indices,
                          constantBeside(indices, f32({2, 2}, {1, 2, 3, 4}))};
      if (zeros.size() > 0) inputs.push_back(constantBeside(indices, zeros));
      const SDVariable rows = onnxNode("com.microsoft.GatherBlockQuantized", inputs, {{"block_size", 16}})[0];
      return gather(rows, constantBeside(indices, i64({0, 31})), -1);
    };
  };
  t.add("rows of a table in blocks", ends(u8({0}, {})), {i64({-1, 0})}).gives(f32({2, 2}, {-21, -24, 1, 4}));
  t.add("a table with zero points", ends(u8({2, 1}, {0xA7, 0x10})), {i64({1, 0})}).gives(f32({2, 2}, {3, 4, 2, 0}));
}

}  // namespace

void quantizationCases(Table& t) {
  linearRows(t);
  productRows(t);
  gradientRows(t);
  contribRows(t);
  packedRows(t);
}

}  // namespace dodiff::test
