#include "graph/io/graph_file.h"

#include <catch2/generators/catch_generators.hpp>

#include "graph/io/ddg_header.h"
#include "graph/io/model_proto.h"
#include "graph/io/raw_tensor.h"
#include "graph/print/print.h"
#include "graph/tensor/convert.h"
#include "tests/graph/sample_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

Model savedAndLoaded(const Model& model, const std::string& extension) {
  const ScratchFolder folder;
  saveModel(model, folder / ("my modèl" + extension));
  return loadModel(folder / ("my modèl" + extension), sampleOps());
}

Tensor savedAndLoaded(const Tensor& tensor, const std::string& extension) {
  const Model model;
  model.graph->addConstant(tensor);
  return savedAndLoaded(model, extension).graph->handle(0).getArr();
}

Tensor randomBits(DType dtype, int64_t count, uint64_t seed) {
  const Tensor bytes = randomTensor(DType::u8, {count * static_cast<int64_t>(byteSize(dtype))}, seed, {0, 256});
  return tensorFromBytes(dtype, {count}, bytes.bytes());
}

void checkIsSampleModel(const Model& loaded) {
  const Model sample = sampleModel();
  REQUIRE(printText(*loaded.graph) == printText(*sample.graph));
  CHECK(loaded.seed == sample.seed);
  CHECK(loaded.losses == sample.losses);
  CHECK(identical(loaded.graph->handle(1).getArr(), sample.graph->handle(1).getArr()));
  for (ValueId id = 0; id < sample.graph->valueCount(); ++id) {
    CHECK(loaded.graph->names().isChosen(id) == sample.graph->names().isChosen(id));
  }
}

}  // namespace

TEST_CASE("a model comes back from each format as it was", "[io]") {
  checkIsSampleModel(savedAndLoaded(sampleModel(), GENERATE(".ddg", ".txtpb", ".json", ".DDG", ".Json")));
}

TEST_CASE("files of format version 1 still open", "[io]") {
  const std::string name = GENERATE("version1.ddg", "version1.txtpb", "version1.json");
  checkIsSampleModel(loadModel(sourceFolder() / "tests/graph/io/data" / name, sampleOps()));
}

TEST_CASE("tensors of every type keep every bit", "[io]") {
  const std::string extension = GENERATE(".ddg", ".txtpb", ".json");
  const Tensor special = f64({0.0, -0.0, 0.1, 1e-7, 1e-40, 5e-324, 7.038531e-26, 65504, 1e300, kInf, -kInf, kNan});
  const Model model;
  for (auto dtype = DType::boolean; dtype <= DType::f64; dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    for (uint64_t seed = 0; seed < 8; ++seed) model.graph->addConstant(randomBits(dtype, 16, seed));
    model.graph->addConstant(special.castTo(dtype));
    model.graph->addConstant(Tensor::ones(dtype, {}));
    model.graph->addConstant(Tensor::zeros(dtype, {2, 0}));
  }
  const Model loaded = savedAndLoaded(model, extension);
  for (ValueId id = 0; id < model.graph->valueCount(); ++id) {
    CAPTURE(extension, model.graph->handle(id).getArr(), loaded.graph->handle(id).getArr());
    CHECK(identical(loaded.graph->handle(id).getArr(), model.graph->handle(id).getArr()));
  }
}

TEST_CASE("a NaN keeps its sign and payload", "[io]") {
  const Tensor bits = Tensor::from<uint32_t>({3}, {0xffc00000, 0x7fc00123, 0x7f800001});
  const Tensor nans = tensorFromBytes(DType::f32, {3}, bits.bytes());
  CHECK(identical(savedAndLoaded(nans, GENERATE(".ddg", ".txtpb", ".json")), nans));
}

TEST_CASE("any bytes can be the name of a value or a size", "[io]") {
  const std::string name = GENERATE(as<std::string>(), "\xff\xfe", "caf\xc3\xa9\xc3", "100%", "%41", "a\"b\\\n<", "64",
                                    "-1", "?", "*", " a, b] ", std::string("a\0b", 3));
  Model model;
  model.graph->origin.source = name;
  model.losses = {named(*model.graph, model.graph->addPlaceholder({DType::f32, Shape{name}}), name)};
  model.graph->add(*sampleOps().find("pair"), {0}, {{"mode", name}});

  const Model loaded = savedAndLoaded(model, GENERATE(".ddg", ".txtpb", ".json"));
  CHECK(loaded.graph->name(loaded.losses.at(0)) == name);
  CHECK(loaded.graph->type(0) == model.graph->type(0));
  CHECK(loaded.graph->node(1).origin.source == name);
  CHECK(loaded.graph->node(1).attributes.get<std::string>("mode") == name);
}

TEST_CASE("unknown sizes stay equal or different, and an unknown rank stays unknown", "[io]") {
  const Dim shared = Dim::unknown();
  const Model model;
  model.graph->addPlaceholder({DType::f32, Shape{shared, Dim::unknown(), shared}});
  model.graph->addPlaceholder({DType::i8, std::nullopt});

  const Model loaded = savedAndLoaded(model, ".ddg");
  const Shape shape = loaded.graph->handle(0).getShape();
  CHECK(toString(shape) == "[?,?,?]");
  CHECK(shape[0] == shape[2]);
  CHECK(shape[0] != shape[1]);
  CHECK(loaded.graph->type(1) == model.graph->type(1));
}

TEST_CASE("regions nest as deep as can be read back, and no deeper", "[io]") {
  const auto nested = [](int depth) {
    const auto leaf = std::make_shared<Graph>();
    Model model;
    model.graph->addConstant(f32({1}));
    for (int i = 0; i < depth; ++i) {
      const Region inner = std::exchange(model.graph, std::make_shared<Graph>());
      model.graph->add(*sampleOps().find("call"), {model.graph->addConstant(f32({1}))}, {}, {inner, leaf});
    }
    return model;
  };
  for (const auto& [extension, depth] : {std::pair(".ddg", 32), std::pair(".txtpb", 32), std::pair(".json", 20)}) {
    CHECK(printText(*savedAndLoaded(nested(depth), extension).graph) == printText(*nested(depth).graph));
  }
  CHECK_FAILS(savedAndLoaded(nested(21), ".json"), "regions nest at most 20 deep");
  CHECK_FAILS(nested(33), "Limits::nesting");
}

TEST_CASE("a file that nests too deep to be parsed is refused by the name of the limit", "[io]") {
  proto::Model message;
  message.set_format_version(kFormatVersion);
  proto::Graph* innermost = message.mutable_graph();
  std::string text = "format_version: 1 graph {";
  for (int level = 0; level < 300; ++level) {
    innermost = innermost->add_nodes()->add_regions();
    text += "nodes { regions {";
  }
  const ScratchFolder folder;
  CHECK_FAILS(loadModel(folder.write("a.ddg", message.SerializeAsString()), sampleOps()), "raise Limits::nesting");
  CHECK_FAILS(loadModel(folder.write("a.txtpb", text + std::string(601, '}')), sampleOps()), "raise Limits::nesting");
}

TEST_CASE("a file that is cut off anywhere is refused", "[io]") {
  const ScratchFolder folder;
  const std::string name = GENERATE("model.ddg", "model.txtpb", "model.json");
  saveModel(sampleModel(), folder / name);
  const std::string whole = readFile(folder / name);
  CHECK_FAILS(loadModel(folder.write(name, ""), sampleOps()), name + ": the file is empty");
  for (size_t length = 1; length + 1 < whole.size(); ++length) {
    CAPTURE(length);
    CHECK_FAILS(loadModel(folder.write(name, whole.substr(0, length)), sampleOps()), "cut off");
  }
}

TEST_CASE("a later format version is refused by its number, whatever fields it has", "[io]") {
  const ScratchFolder folder;
  folder.write("a.ddg", "\x08\x07\x28\x01");
  folder.write("a.txtpb", "novelty { a: 1 } format_version: 7 graph {}");
  folder.write("a.json", R"({"novelty": {"a": 1}, "format_version": 7, "graph": {}})");
  const auto file = folder / GENERATE("a.ddg", "a.txtpb", "a.json");
  CHECK_FAILS(loadModel(file, sampleOps()), "format version 7, but this release of dodiff reads only up to version 2");
}

TEST_CASE("a path that holds no model is named with the cause", "[io]") {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "folder.ddg");
  CHECK_FAILS(loadModel(folder / "absent.ddg", sampleOps()), "absent.ddg: cannot read the file: No such file");
  CHECK_FAILS(loadModel(folder / "folder.ddg", sampleOps()), "it is a folder");
  CHECK_FAILS(loadModel(folder.write("a.json", R"({"hidden_size": 384})"), sampleOps()), "not a dodiff model");
  CHECK_FAILS(loadModel(folder.write("a.ddg", "some notes\n"), sampleOps()), "not a dodiff model");
  CHECK_FAILS(saveModel(sampleModel(), folder / "model.bin"), "must end in .ddg, .txtpb or .json");
  CHECK_FAILS(saveModel(sampleModel(), folder / "absent/model.ddg"), "cannot write the file: No such file");
}
