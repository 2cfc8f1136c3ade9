#include <array>
#include <bit>
#include <cstring>
#include <numeric>

#include <dodiff/tensor.h>

#include "graph/stored_variable.h"
#include "graph/tensor/memory.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE("tensor factories fill aligned memory", "[tensor]") {
  CHECK(Tensor().shape() == Sizes{0});
  CHECK(Tensor::zeros(DType::i16, {3}).toString() == "i16[3] 0 0 0");
  CHECK(Tensor::ones(DType::boolean, {1, 2}).toString() == "bool[1,2] true true");
  CHECK(Tensor::full(DType::f16, {5}, -0.5).toString(2) == "f16[5] -0.5 -0.5 ...");
  CHECK(Tensor::scalar<int8_t>(65).toString() == "i8[] 65");
  CHECK(Tensor::zeros(DType::f32, {2, 0}).size() == 0);
  CHECK(reinterpret_cast<uintptr_t>(Tensor::zeros(DType::u8, {1}).bytes().data()) % kAlignment == 0);
}

TEST_CASE("a tensor's copies share memory until one is written", "[tensor]") {
  Tensor original = f32({1, 2});
  const Tensor copy = original;
  const Tensor column = original.reshape({2, 1});
  CHECK(copy.bytes().data() == original.bytes().data());
  CHECK(column.bytes().data() == original.bytes().data());

  float* written = original.mutableValues<float>().data();
  written[0] = 9;
  CHECK_THAT(original, equalTo(f32({9, 2})));
  CHECK_THAT(copy, equalTo(f32({1, 2})));
  CHECK_THAT(column, equalTo(f32({2, 1}, {1, 2})));
  CHECK(original.mutableValues<float>().data() == written);
}

TEST_CASE("a tensor writes to borrowed memory only if that is not const", "[tensor]") {
  std::array<float, 2> memory = {1, 2};
  const Tensor copied = Tensor::from<float>({2}, memory);
  Tensor writing = Tensor::borrow({2}, std::span<float>(memory));
  Tensor reading = Tensor::borrow({2}, std::span<const float>(memory));
  CHECK(writing.isBorrowed());
  CHECK(!copied.isBorrowed());

  writing.mutableValues<float>()[0] = 7;
  CHECK_THAT(reading, equalTo(f32({7, 2})));
  reading.mutableValues<float>()[1] = 8;
  CHECK(memory == std::array<float, 2>{7, 2});
  CHECK(!reading.isBorrowed());
  CHECK_THAT(copied, equalTo(f32({1, 2})));
}

TEST_CASE("a tensor that was moved from has no elements", "[tensor]") {
  std::vector<Tensor> tensors = {f32({1, 2}), f32({3})};
  const Tensor constructed = std::move(tensors[0]);
  CHECK(tensors[0].bytes().empty());
  tensors[0] = std::move(tensors[1]);
  CHECK(tensors[1].values<float>().empty());
  CHECK(constructed.size() + tensors[0].size() == 3);
}

TEST_CASE("a tensor keeps its owner alive and never writes to it", "[tensor]") {
  auto owner = std::make_shared<float>(3);
  const std::weak_ptr<float> watcher = owner;
  Tensor tensor = Tensor::borrowBytes(DType::f32, {}, std::as_bytes(std::span(owner.get(), 1)), owner);
  owner.reset();
  CHECK(!watcher.expired());
  CHECK(tensor.mutableValues<float>()[0] == 3);
  CHECK(watcher.expired());
}

TEST_CASE("a stored variable is apart from the caller's tensor, and each write has a version", "[tensor]") {
  std::array<float, 1> memory = {1};
  StoredVariable variable(Tensor::borrow({1}, std::span<float>(memory)));
  memory[0] = 2;
  const Tensor before = variable.value();
  const uint64_t version = variable.version();
  std::memset(variable.beginWrite().data(), 0, sizeof(float));
  CHECK_THAT(before, equalTo(f32({1})));
  CHECK_THAT(variable.value(), equalTo(f32({0})));
  CHECK(variable.version() != version);
}

TEST_CASE("casts wrap integers, and truncate and saturate floats", "[tensor]") {
  CHECK_THAT(i64({-1, 256}).castTo(DType::u8), equalTo(tensorOf(DType::u8, {2}, {255, 0})));
  CHECK_THAT(f64({-2.9, 0x1p63, -kInf, kNan}).castTo(DType::i64), equalTo(i64({-2, INT64_MAX, INT64_MIN, 0})));
  CHECK_THAT(f32({0x1p31, 2147483520}).castTo(DType::i32), equalTo(i32({INT32_MAX, 2147483520})));
  CHECK_THAT(f32({0, kNan, 1e-30}).castTo(DType::boolean), equalTo(bools({0, 1, 1})));
  CHECK(f32({0x1p64}).item<uint64_t>() == UINT64_MAX);
  CHECK(f32({-1}).item<uint64_t>() == 0);
  CHECK(tensorOf(DType::bf16, {1, 1}, {-2.5}).item<int>() == -2);
}

TEST_CASE("halves round to nearest, ties to even", "[tensor]") {
  CHECK(Float16(1 + 0x1p-11).bits == 0x3c00);
  CHECK(Float16(1 + 0x3p-11).bits == 0x3c02);
  CHECK(Float16(1 + 0x1p-11 + 0x1p-40).bits == 0x3c01);
  CHECK(Float16(65519).bits == 0x7bff);
  CHECK(Float16(65520).bits == 0x7c00);
  CHECK(Float16(0x1p-25).bits == 0);
  CHECK(Float16(-0x1.1p-25).bits == 0x8001);

  CHECK(BFloat16(1 + 0x1p-8).bits == 0x3f80);
  CHECK(BFloat16(1 + 0x3p-8).bits == 0x3f82);
  CHECK(BFloat16(1 + 0x1p-8 + 0x1p-20).bits == 0x3f81);
  CHECK(BFloat16(0x1.ffp127).bits == 0x7f80);
  CHECK(BFloat16(-0.0).bits == 0x8000);

  const Tensor nanWithAllBitsSet = Tensor::scalar(std::bit_cast<float>(0x7fffffff));
  CHECK_THAT(nanWithAllBitsSet.castTo(DType::bf16).castTo(DType::f32), equalTo(f32({}, {kNan})));
}

TEST_CASE("every half survives a trip through f32", "[tensor]") {
  std::vector<uint16_t> patterns(65536);
  std::iota(patterns.begin(), patterns.end(), 0);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor halves = Tensor::borrowBytes(dtype, {65536}, std::as_bytes(std::span(patterns)));
    CHECK_THAT(halves.castTo(DType::f32).castTo(dtype), equalTo(halves));
  }
}

TEST_CASE("element types have names that parse", "[tensor]") {
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    CHECK(parseDType(toString(static_cast<DType>(i))) == static_cast<DType>(i));
  }
  CHECK_FAILS(parseDType("float"), "\"float\" is not an element type");
  CHECK_FAILS(Tensor::zeros(DType{99}, {1}), "no element type with the number 99");
}

TEST_CASE("misusing a tensor says what is wrong", "[tensor]") {
  CHECK_FAILS(Tensor::from<float>({2, 2}, {1, 2, 3}), "f32[2,2] needs 4 values, but got 3");
  CHECK_FAILS(Tensor::zeros(DType::f32, {2, -1}), "[2,-1] has a negative size");
  CHECK_FAILS(Tensor::zeros(DType::f32, {INT64_MAX, 2, 0}), "too many elements");
  CHECK_FAILS(Tensor::zeros(DType::f64, {INT64_MAX / 4}), "over the limit");
  CHECK_FAILS(f32({1, 2}).values<double>(), "the tensor is f32[2], not f64");
  CHECK_FAILS(f32({1, 2}).reshape({3}), "cannot reshape f32[2] to [3]");
  CHECK_FAILS(f32({1, 2}).item<float>(), "f32[2]");
  CHECK_FAILS(Tensor::borrowBytes(DType::f32, {1}, f32({1, 2}).bytes().subspan(1, 4)), "not aligned");
}
