#include <catch2/generators/catch_generators.hpp>
#include <fmt/format.h>

#include <dodiff/array_io.h>

#include "graph/tensor/convert.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// The README in that folder says how each was made.
std::filesystem::path fromNumpy(const std::string& name) { return sourceFolder() / "tests/graph/io/data" / name; }

Tensor counting(DType dtype) { return i64({2, 3, 2}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}).castTo(dtype); }

Tensor loadNpyWith(const std::string& dictionary, const std::string& elements) {
  const std::string start = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(dictionary.size()), 0};
  return loadArray(ScratchFolder().write("a.npy", start + dictionary + elements));
}

Tensor loadNpyOf(const std::string& descr, const std::string& shape, const std::string& elements = "") {
  return loadNpyWith("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", elements);
}

}  // namespace

TEST_CASE("NumPy's archives load in every layout, compressed or not", "[io]") {
  const TensorMap arrays = loadArrays(fromNumpy(GENERATE("layouts.npz", "layouts_compressed.npz")));
  CHECK(arrays.size() == 7);
  CHECK_THAT(arrays.at("fortran"), equalTo(counting(DType::f32)));
  CHECK_THAT(arrays.at("big"), equalTo(counting(DType::i16)));
  CHECK_THAT(arrays.at("big/fortran é"), equalTo(counting(DType::f64)));
  CHECK_THAT(arrays.at("half"), equalTo(counting(DType::f16)));
  CHECK_THAT(arrays.at("bool"), equalTo(counting(DType::boolean)));
  CHECK_THAT(arrays.at("scalar"), equalTo(f64({}, {2.5})));
  CHECK_THAT(arrays.at("empty"), equalTo(Tensor::zeros(DType::u8, {0, 3})));
}

TEST_CASE("a large array in Fortran order loads slab by slab", "[io]") {
  // Several columns fit in a slab of the first, and not even one in a slab of the second.
  const auto [rows, columns] = GENERATE(std::pair(400000, 3), std::pair(1100000, 2));
  std::string elements(static_cast<size_t>(rows) * columns, '\0');
  Tensor expected = Tensor::uninitialized(DType::u8, {rows, columns, 1});
  uint8_t* next = expected.mutableValues<uint8_t>().data();
  for (int row = 0; row < rows; ++row) {
    for (int at = row; at < rows * columns; at += rows) elements[at] = static_cast<char>(*next++ = at % 251);
  }
  const std::string header =
      fmt::format("{{'descr': '|u1', 'fortran_order': True, 'shape': ({}, {}, 1)}}", rows, columns);
  CHECK(identical(loadNpyWith(header, elements), expected));
}

TEST_CASE("a saved array has the bytes that NumPy writes", "[io]") {
  const ScratchFolder folder;
  saveArray(counting(DType::f32), folder / "a.npy");
  CHECK(readFile(folder / "a.npy") == readFile(fromNumpy("counting.npy")));
  CHECK_THAT(loadArray(fromNumpy("counting_version3.npy")), equalTo(counting(DType::f32)));
}

TEST_CASE("arrays of every type and rank come back as they were, and bf16 as f32", "[io]") {
  const ScratchFolder folder;
  const Sizes shape = GENERATE(Sizes{}, Sizes{5}, Sizes{2, 0}, Sizes{2, 3, 4});
  for (auto dtype = DType::boolean; dtype <= DType::f64; dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    const Tensor array = randomTensor(dtype, shape, 1, {0, 100});
    const Tensor expected = dtype == DType::bf16 ? array.castTo(DType::f32) : array;
    saveArray(array, folder / "A.NPY");
    CHECK(identical(loadArray(folder / "A.NPY"), expected));
    saveArrays({{"a", array}}, folder / "A.Npz");
    CHECK(identical(loadArrays(folder / "A.Npz").at("a"), expected));
  }
  CHECK(folder.fileNames() == std::vector<std::string>{"A.NPY", "A.Npz"});
}

TEST_CASE("an archive keeps odd names, and may be empty", "[io]") {
  const ScratchFolder folder;
  const std::string name = GENERATE("layer/w-grad", "/abs/", "é", "\xff", "a.npy", "");
  saveArrays({{name, f32({1})}}, folder / "a.npz");
  CHECK(loadArrays(folder / "a.npz").contains(name));
  CHECK_FAILS(saveArrays({{std::string("a\0b", 3), f32({1})}}, folder / "a.npz"), "cannot be stored");
  CHECK(loadArrays(folder / "a.npz").contains(name));
  saveArrays({}, folder / "a.npz");
  CHECK(loadArrays(folder / "a.npz").empty());
}

TEST_CASE("an archive with more arrays than plain zip can count comes back whole", "[io]") {
  const ScratchFolder folder;
  TensorMap arrays;
  for (int64_t i = 0; i <= UINT16_MAX; ++i) arrays.emplace(std::to_string(i), Tensor::scalar(i));
  saveArrays(arrays, folder / "a.npz");
  const TensorMap loaded = loadArrays(folder / "a.npz");
  CHECK(loaded.size() == arrays.size());
  CHECK(loaded.at("65535").item<int64_t>() == 65535);
}

TEST_CASE("headers from other writers load", "[io]") {
  CHECK_THAT(loadNpyWith(R"({"shape":(2L,),"fortran_order":False,"descr":"i1"})", "\x01\xff"),
             equalTo(tensorOf(DType::i8, {2}, {1, -1})));
  CHECK(identical(loadNpyOf("'|b1'", "(2,)", "\x02\xff"), bools({1, 1})));
}

TEST_CASE("an array that is not plain numbers is refused with the reason", "[io]") {
  CHECK_FAILS(loadNpyOf("'|O'", "(2,)"), "a.npy: the array holds pickled Python objects");
  CHECK_FAILS(loadNpyOf("[('shape', '<f4')]", "(2,)"), "the array is structured");
  CHECK_FAILS(loadNpyOf("'<c8'", "(2,)"), R"(the element type "<c8" is not supported)");
  CHECK_FAILS(loadNpyOf("'<U5'", "(2,)"), R"(the element type "<U5" is not supported)");
}

TEST_CASE("such arrays do not spoil an archive", "[io]") {
  SkippedArrays skipped;
  const TensorMap arrays = loadArrays(fromNumpy("mixed.npz"), {}, skipped);
  REQUIRE(arrays.size() == 1);
  CHECK_THAT(arrays.at("x"), equalTo(f64({2, 2}, {1, 1, 0, 2})));
  CHECK(loadArrays(fromNumpy("mixed.npz")).size() == 1);
  CHECK(skipped.size() == 5);
  CHECK_THAT(skipped["label"],
             Catch::Matchers::ContainsSubstring(R"(mixed.npz: array "label": the array holds pickled)"));
}

TEST_CASE("an array is converted unless that changes an integer", "[io]") {
  CHECK_THAT(convertArray(f64({0.1}), DType::f32, "x"), equalTo(f32({0.1})));
  CHECK_THAT(convertArray(f64({-3}), DType::i8, "x"), equalTo(tensorOf(DType::i8, {1}, {-3})));
  CHECK_FAILS(convertArray(i64({0, int64_t{1} << 31}), DType::i32, "x"), R"("x" holds 2147483648 at position 1)");
}

TEST_CASE("a damaged header is refused before anything is allocated", "[io]") {
  CHECK_FAILS(loadNpyOf("'<f4'", "(1000000000000,)"), "takes 4000000000000 bytes, but only 0 are there");
  CHECK_FAILS(loadNpyOf("'<f8'", "(4611686018427387904,)"), "too many elements");
  CHECK_FAILS(loadNpyOf("'<f4'", "(-1,)"), "negative size");
  CHECK_FAILS(loadNpyOf("'<f4'", "(two,)"), "is not a size");
  CHECK_FAILS(loadNpyOf("'<f4'", "2"), "the header is damaged");
  CHECK_FAILS(loadNpyOf("'|u1'", "(1,)", "ab"), "takes 1 bytes, but there are 2");
  CHECK_FAILS(loadNpyWith("{'descr': '<f4', 'shape': ()}", ""), R"(it lacks "fortran_order")");
}

TEST_CASE("an array file that is cut off anywhere is named", "[io]") {
  const ScratchFolder folder;
  saveArrays({{"x", f32({1, 2})}}, folder / "a.npz");
  const std::string single = readFile(fromNumpy("counting.npy"));
  const std::string archive = readFile(folder / "a.npz");
  for (size_t length = 1; length < single.size(); ++length) {
    CHECK_FAILS(loadArray(folder.write("a.npy", single.substr(0, length))), "a.npy: the file is cut off");
  }
  for (size_t length = 2; length < archive.size(); ++length) {
    CHECK_FAILS(loadArrays(folder.write("a.npz", archive.substr(0, length))), "a.npz: the file is cut off");
  }
  CHECK_FAILS(loadArray(folder.write("a.npy", "")), "the file is empty");
  CHECK_FAILS(loadArrays(folder.write("a.npz", "")), "the file is empty");
}

TEST_CASE("a changed byte in an archive is noticed", "[io]") {
  const ScratchFolder folder;
  saveArrays({{"x", Tensor::full(DType::u8, {8}, 'q')}}, folder / "a.npz");
  std::string bytes = readFile(folder / "a.npz");
  bytes.at(bytes.find("qqqqqqqq")) = 'r';
  CHECK_FAILS(loadArrays(folder.write("a.npz", bytes)), R"(array "x": it is damaged)");
}

TEST_CASE("an archive whose arrays share their bytes is refused", "[io]") {
  // An entry of the directory has a checksum and two sizes from byte 16 on, and the member's offset from byte 42 on.
  const ScratchFolder folder;
  saveArrays({{"a", Tensor::zeros(DType::u8, {4096})}, {"b", f32({1})}}, folder / "a.npz");
  std::string bytes = readFile(folder / "a.npz");
  const size_t second = bytes.rfind("PK\1\2");
  const std::string first = bytes.substr(bytes.rfind("PK\1\2", second - 1));
  bytes.replace(second + 16, 12, first, 16, 12).replace(second + 42, 4, first, 42, 4);
  CHECK_FAILS(loadArrays(folder.write("a.npz", bytes)), "its arrays are larger than all of it");
}

TEST_CASE("a file of the other kind is named for what it is", "[io]") {
  const ScratchFolder folder;
  CHECK_FAILS(loadArray(fromNumpy("layouts.npz")), "a file with one array must end in .npy");
  CHECK_FAILS(loadArrays(fromNumpy("counting.npy")), "a file with named arrays must end in .npz");
  CHECK_FAILS(loadArray(folder.write("a.npy", readFile(fromNumpy("layouts.npz")))), "give it the extension .npz");
  CHECK_FAILS(loadArray(folder.write("a.npy", "1,2,3\n")), "it is not a .npy file");
  CHECK_FAILS(loadArrays(folder.write("a.npz", "1,2,3\n")), "it is not a .npz file");
}
