#include "ops/formats/samediff/import.h"

#include <set>

#include <dodiff/samediff.h>

#include "graph/io/files.h"
#include "ops/formats/samediff/lists.h"
#include "ops/formats/samediff/translators.h"
#include "proto/samediff_graph_generated.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/records.h"

using namespace dodiff;
using namespace dodiff::test;
using namespace dodiff::nd4j;
using Json = nlohmann::json;

namespace {

/// Writes files as SameDiff does. Values are known by the numbers of their producers.
class FlatFile {
 public:
  int leaf(const std::string& name, flat::Kind kind, const Tensor& value, char order = 'c') {
    Sizes shape = value.shape();
    if (!shape.empty()) shape[0] = -1;
    const bool isFed = kind == flat::Kind_Placeholder;
    variables_.push_back(flat::CreateVariableDirect(builder_, flat::CreateValueId(builder_, ++lastId_), name.c_str(),
                                                    numberOf(value.dataType()), isFed ? &shape : nullptr,
                                                    isFed ? 0 : array(value, order), kind));
    return lastId_;
  }

  int placeholder(const std::string& name, const Sizes& shape, DType dtype = DType::f32) {
    variables_.push_back(flat::CreateVariableDirect(builder_, flat::CreateValueId(builder_, ++lastId_), name.c_str(),
                                                    numberOf(dtype), &shape, 0, flat::Kind_Placeholder));
    return lastId_;
  }

  int text(const std::string& name) {
    constexpr int8_t kUtf8 = 50;
    variables_.push_back(flat::CreateVariableDirect(builder_, flat::CreateValueId(builder_, ++lastId_), name.c_str(),
                                                    kUtf8, nullptr, 0, flat::Kind_Constant));
    return lastId_;
  }

  /// `fields` is as in data/ops.jsonl. The results are named `name`, `name:1` and so on.
  int op(const std::string& name, const Json& fields, const std::vector<int>& inputs,
         const std::vector<DType>& results = {DType::f32}) {
    ++lastId_;
    for (int i = 0; i < std::ssize(results); ++i) {
      variables_.push_back(flat::CreateVariableDirect(builder_, flat::CreateValueId(builder_, lastId_, i),
                                                      resultName(name, i).c_str(), numberOf(results[i]), nullptr, 0,
                                                      flat::Kind_Result));
    }
    std::vector<flatbuffers::Offset<flat::ValueId>> edges;
    for (const int input : inputs) edges.push_back(flat::CreateValueId(builder_, input));
    std::vector<flatbuffers::Offset<flat::Property>> properties;
    for (const auto& [key, flag] : fields.value("properties", std::map<std::string, uint8_t>())) {
      const std::vector flags = {flag};
      properties.push_back(flat::CreatePropertyDirect(builder_, key.c_str(), nullptr, nullptr, nullptr, &flags));
    }
    const auto reals = fields.value("t", std::vector<double>());
    const auto integers = fields.value("i", Sizes());
    const auto flags = fields.value("b", std::vector<uint8_t>());
    const auto axes = fields.value("dimensions", std::vector<int32_t>());
    const std::string opName = fields.value("op", "");
    nodes_.push_back(flat::CreateNodeDirect(
        builder_, lastId_, fields.value("name", name).c_str(), fields.value("family", int8_t{21}), &properties, &edges,
        &reals, &integers, &flags, &axes, opName.empty() ? nullptr : opName.c_str(),
        fields.contains("scalar") ? array(f32({}, {fields["scalar"].get<double>()})) : 0));
    return lastId_;
  }

  void updaterState(const std::string& variable, const std::map<std::string, Tensor>& state) {
    std::vector<flatbuffers::Offset<flatbuffers::String>> keys;
    std::vector<flatbuffers::Offset<flat::Array>> values;
    for (const auto& [key, value] : state) {
      keys.push_back(builder_.CreateString(key));
      values.push_back(array(value));
    }
    states_.push_back(flat::CreateUpdaterStateDirect(builder_, variable.c_str(), &keys, &values));
  }

  /// With a configuration, the value "loss" is the loss.
  std::string finish(const std::string& config = "") {
    const std::vector losses(config.empty() ? 0 : 1, builder_.CreateString("loss"));
    builder_.Finish(flat::CreateGraphDirect(builder_, &variables_, &nodes_, &losses, config.c_str(), &states_));
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

  static std::string resultName(const std::string& name, size_t i) {
    return i == 0 ? name : name + ':' + std::to_string(i);
  }

 private:
  static int8_t numberOf(DType dtype) {
    return std::map<DType, int8_t>{{DType::boolean, 1}, {DType::f32, 5}, {DType::i32, 9}, {DType::i64, 10}}.at(dtype);
  }

  /// Big-endian. The elements stay in the order that they have in `value`.
  flatbuffers::Offset<flat::Array> array(const Tensor& value, char order = 'c') {
    const Sizes& shape = value.shape();
    Sizes layout = {value.rank()};
    layout.insert(layout.end(), shape.begin(), shape.end());
    for (auto axis = shape.begin(); axis != shape.end(); ++axis) {
      layout.push_back(elementCount(order == 'c' ? Sizes(axis + 1, shape.end()) : Sizes(shape.begin(), axis)));
    }
    layout.insert(layout.end(), {0, 1, order});
    std::vector<uint8_t> bytes(value.bytes().size());
    const size_t width = byteSize(value.dataType());
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i ^ (width - 1)] = static_cast<uint8_t>(value.bytes()[i]);
    return flat::CreateArrayDirect(builder_, &layout, &bytes, numberOf(value.dataType()), true);
  }

  flatbuffers::FlatBufferBuilder builder_;
  int lastId_ = 0;
  std::vector<flatbuffers::Offset<flat::Variable>> variables_;
  std::vector<flatbuffers::Offset<flat::Node>> nodes_;
  std::vector<flatbuffers::Offset<flat::UpdaterState>> states_;
};

/// Under the name that SameDiff's own tests give such files.
SameDiff loaded(const std::string& bytes) { return SameDiff::load(ScratchFolder().write("model.zip", bytes)); }

/// loss = sum(x * w), for w = [1, 2].
FlatFile weightedSum() {
  FlatFile file;
  const int x = file.leaf("x", flat::Kind_Placeholder, f32({1, 2}, {0, 0}));
  const int product = file.op("product", {{"op", "multiply"}}, {x, file.leaf("w", flat::Kind_Variable, f32({1, 2}))});
  file.op("loss", {{"op", "reduce_sum"}, {"name", "total"}}, {product});
  return file;
}

std::string withUpdater(const std::string& updater, const std::string& rest = "") {
  return R"({"updater": {"@class": "org.nd4j.linalg.learning.config.)" + updater + "}" + rest + "}";
}

/// With the feed for its first input, whose declared sizes are too large by `excess`. The others are constants.
std::pair<std::string, TensorMap> fileFor(const Json& record, int64_t excess = 0) {
  FlatFile file;
  TensorMap feeds;
  std::vector<int> inputs;
  for (const Json& input : record["inputs"]) {
    const std::string name = "x" + std::to_string(inputs.size());
    const Tensor value = recordedTensor(input);
    const bool isFed = inputs.empty() && value.rank() > 0;
    if (isFed) feeds[name] = value;
    Sizes declared = value.shape();
    for (int64_t& size : declared) size += excess;
    inputs.push_back(isFed && excess > 0
                         ? file.placeholder(name, declared, value.dataType())
                         : file.leaf(name, isFed ? flat::Kind_Placeholder : flat::Kind_Constant, value));
  }
  std::vector<DType> types;
  for (const Json& result : record["results"]) types.push_back(recordedTensor(result).dataType());
  file.op("y", record, inputs, types);
  return {file.finish(), feeds};
}

/// False if that throws an Error.
bool isReadable(const std::string& bytes) try {
  importSameDiff(std::as_bytes(std::span(bytes)));
  return true;
} catch (const Error&) {
  return false;
}

SameDiff afterOneOp(const Json& fields, size_t inputs = 1) {
  FlatFile file;
  file.op("y", fields, std::vector(inputs, file.leaf("x", flat::Kind_Placeholder, f32({0}))));
  return loaded(file.finish());
}

}  // namespace

TEST_CASE("each op of SameDiff's files gives what NumPy or PyTorch does", "[nd4j]") {
  std::set<std::string> tested;
  for (const Json& record : readRecords("tests/ops/formats/samediff/data/ops.jsonl")) {
    INFO(record.dump());
    tested.insert(record["op"]);
    const auto [bytes, feeds] = fileFor(record);
    for (size_t i = 0; i < record["results"].size(); ++i) {
      Tensor actual;
      CHECK_NOTHROW(actual = loaded(bytes).outputSingle(feeds, FlatFile::resultName("y", i)));
      CHECK_THAT(actual, CloseTo(recordedTensor(record["results"][i])));
    }
  }
  for (const auto& [name, row] : translators().rows()) {
    CAPTURE(name);
    // Those on lists need several nodes, and are tested with the frames.
    CHECK((tested.contains(name) || findListOp(name) != nullptr));
  }
}

TEST_CASE("no op of SameDiff's files relies on its placeholder's sizes", "[nd4j][declared-sizes]") {
  for (const Json& record : readRecords("tests/ops/formats/samediff/data/ops.jsonl")) {
    INFO(record.dump());
    const auto [bytes, feeds] = fileFor(record, 2);
    Tensor actual;
    CHECK_NOTHROW(actual = loaded(bytes).outputSingle(feeds, "y"));
    CHECK_THAT(actual, CloseTo(recordedTensor(record["results"][0])));
  }
}

TEST_CASE("the sizes of SameDiff's placeholders are kept, but refuse no good data", "[nd4j][declared-sizes]") {
  FlatFile file;
  const int x = file.placeholder("x", {4, 2});
  const int product = file.op("product", {{"op", "multiply"}}, {x, file.leaf("w", flat::Kind_Variable, f32({1, 2}))});
  file.op("loss", {{"op", "reduce_mean"}}, {product});
  file.op("any", {{"op", "neg"}}, {file.placeholder("undeclared", {})});
  const ScratchFolder folder;
  loaded(file.finish(withUpdater(R"(Sgd", "learningRate": 1)"))).save(folder / "model.ddg");
  SameDiff sd = SameDiff::load(folder / "model.ddg");
  CHECK(sd.getVariable("x").getShape() == Shape{4, 2});
  CHECK_THAT(sd.outputSingle({{"undeclared", f32({1, 2})}}, "any"), equalTo(f32({-1, -2})));
  CHECK_FAILS(sd.outputSingle({{"x", f32({1, 3}, {1, 2, 3})}}, "loss"),
              R"(input "x" is f32[1,3], but its file declares f32[4,2]: mul "product")");
  CHECK_FAILS(sd.fit({{"x", f32({1, 3}, {1, 2, 3})}}), "a batch of 1 does not fit");
  CHECK(sd.fit({{"x", f32({1, 2}, {2, 4})}}).stepLosses == std::vector{5.0});
  CHECK_THAT(sd.getVariable("w").getArr(), equalTo(f32({0, 0})));
}

TEST_CASE("a SameDiff file keeps its names, kinds and outputs", "[nd4j]") {
  FlatFile file = weightedSum();
  file.leaf("columns", flat::Kind_Constant, f32({2, 3}, {1, 2, 3, 4, 5, 6}), 'f');
  const SameDiff sd = loaded(file.finish());
  CHECK(sd.getVariable("w").getVariableType() == VariableType::variable);
  CHECK(sd.getVariable("columns").getVariableType() == VariableType::constant);
  CHECK_THAT(sd.getVariable("columns").getArr(), equalTo(f32({2, 3}, {1, 3, 5, 2, 4, 6})));
  REQUIRE(sd.outputs().size() == 1);
  CHECK(sd.outputs()[0].name() == "loss");
  CHECK_THAT(sd.outputSingle({{"x", f32({2, 2}, {1, 1, 0, 3})}}, "total"), equalTo(f32({}, {9})));
}

TEST_CASE("SameDiff's dropout drops in every run, and only the inverted one rescales", "[nd4j]") {
  for (const auto& [op, kept] : std::map<std::string, float>{{"dropout", 1}, {"dropout_inverted", 4}}) {
    const Tensor y =
        afterOneOp({{"op", op}, {"t", {0.25}}}).outputSingle({{"x", Tensor::ones(DType::f32, {4000})}}, "y");
    const auto count = std::ranges::count(y.values<float>(), kept);
    CHECK(std::abs(count - 1000) < 120);
    CHECK(std::ranges::count(y.values<float>(), 0) == 4000 - count);
  }
}

TEST_CASE("with its flag, SameDiff's dropout is given the share to drop, and it returns its mask", "[nd4j]") {
  FlatFile file;
  file.op("y", {{"op", "dropout"}, {"t", {0.25}}, {"i", {0}}, {"b", {1}}},
          {file.leaf("x", flat::Kind_Placeholder, f32({0}))}, {DType::f32, DType::f32});
  const TensorMap results = loaded(file.finish()).output({{"x", Tensor::ones(DType::f32, {4000})}}, {"y", "y:1"});
  CHECK(std::abs(std::ranges::count(results.at("y").values<float>(), 1) - 3000) < 120);
  CHECK_THAT(results.at("y:1"), equalTo(results.at("y")));
}

TEST_CASE("only an assertion in a SameDiff file may read strings", "[nd4j]") {
  const auto reading = [](const std::string& op) {
    FlatFile file;
    const int holds = file.leaf("holds", flat::Kind_Placeholder, Tensor::scalar(true));
    file.op("y", {{"op", op}}, {holds, file.text("message")}, {DType::boolean});
    return loaded(file.finish());
  };
  CHECK(reading("Assert").outputSingle({{"holds", Tensor::scalar(true)}}, "y").item<bool>());
  CHECK_FAILS(reading("Assert").outputSingle({{"holds", Tensor::scalar(false)}}, "y"), "the assertion failed");
  CHECK_FAILS(reading("all"), R"(all "y": its input 1 holds strings)");
}

TEST_CASE("SameDiff's indices do not count from the end", "[nd4j]") {
  for (const char* op : {"gather", "gather_nd", "embedding_lookup"}) {
    FlatFile file;
    const int table = file.leaf("table", flat::Kind_Variable, f32({4, 5}));
    file.op("y", {{"op", op}}, {table, file.leaf("at", flat::Kind_Placeholder, i32({1, 1}, {0}))});
    CHECK_FAILS(loaded(file.finish()).outputSingle({{"at", i32({1, 1}, {-1})}}, "y"), "cannot be negative, but got -1");
  }
}

TEST_CASE("training goes on where SameDiff stopped", "[nd4j]") {
  FlatFile file = weightedSum();
  file.updaterState("w", {{"M", f32({1, 2}, {1, -1})}, {"V", f32({4, 4})}});
  SameDiff sd =
      loaded(file.finish(withUpdater(R"(Adam", "learningRate": 0.1, "beta1": 0.5, "beta2": 0.75, "epsilon": 0)",
                                     R"(, "iterationCount": 1, "epochCount": 3)")));
  CHECK(sd.getTrainingProgress().epochs == 3);
  CHECK(sd.fitBatch({{"x", f32({1, 2}, {2, 2})}}) == 6);
  // In the second step, m is [1.5, 0.5] and v is 4.
  const double rate = 0.1 * std::sqrt(1 - (0.75 * 0.75)) / (1 - (0.5 * 0.5));
  CHECK_THAT(sd.getVariable("w").getArr(), CloseTo(f32({1 - (rate * 0.75), 2 - (rate * 0.25)})));
  CHECK(sd.getTrainingProgress().steps == 2);
}

TEST_CASE("each of SameDiff's updaters finds its state under dodiff's names", "[nd4j]") {
  const std::string adam = R"(", "beta1": 0.9, "beta2": 0.9, "epsilon": 0.1)";
  const std::map<std::string, std::vector<std::string>> updaters = {
      {R"(Nesterovs", "momentum": 0.5)", {"V"}},
      {"Nadam" + adam, {"M", "V"}},
      {"AdaMax" + adam, {"M", "V"}},
      {"AMSGrad" + adam, {"M", "V", "V_HAT"}},
      {"AdaBelief" + adam, {"M", "S"}},
      {R"(AdaGrad", "epsilon": 0.1)", {"grad"}},
      {R"(AdaDelta", "rho": 0.5, "epsilon": 0.1)", {"msg", "msdx"}},
      {R"(RmsProp", "rmsDecay": 0.5, "epsilon": 0.1)", {"G"}}};
  for (const auto& [updater, keys] : updaters) {
    const auto stepFrom = [&](const std::string& changed) {
      std::map<std::string, Tensor> state;
      for (const std::string& key : keys) state[key] = key == changed ? f32({9, 9}) : f32({2, 2});
      FlatFile file = weightedSum();
      file.updaterState("w", state);
      SameDiff sd = loaded(file.finish(withUpdater(updater)));
      sd.fitBatch({{"x", f32({1, 2}, {1, 1})}});
      return sd.getVariable("w").getArr().values<float>()[0];
    };
    for (const std::string& key : keys) {
      CAPTURE(updater, key);
      CHECK(stepFrom(key) != stepFrom(""));
    }
  }
}

TEST_CASE("SameDiff's AdaMax takes a whole step for a gradient below its epsilon", "[nd4j]") {
  const std::string updater = R"(AdaMax", "learningRate": 0.5, "beta1": 0.9, "beta2": 0.9, "epsilon": 1e-8)";
  SameDiff sd = loaded(weightedSum().finish(withUpdater(updater)));
  sd.fitBatch({{"x", f32({1, 2}, {1e-10, 0})}});
  CHECK_THAT(sd.getVariable("w").getArr(), CloseTo(f32({0.5, 2})));
}

TEST_CASE("SameDiff's schedules give the same rates", "[nd4j]") {
  const auto rateAt = [](int64_t epoch, const std::string& schedule) {
    const std::string updater =
        R"(Sgd", "learningRate": "NaN", "learningRateSchedule": {"scheduleType": "EPOCH", "@class": "a.)" + schedule +
        '}';
    return learningRateAt(loaded(weightedSum().finish(withUpdater(updater))).getTrainingConfig(), {.epochs = epoch});
  };
  CHECK(rateAt(9, R"(FixedSchedule", "value": 0.5)") == 0.5);
  CHECK(rateAt(2, R"(ExponentialSchedule", "initialValue": 8, "gamma": 0.5)") == 2);
  CHECK(rateAt(2, R"(InverseSchedule", "initialValue": 8, "gamma": 0.5, "power": 3)") == 1);
  CHECK(rateAt(7, R"(StepSchedule", "initialValue": 8, "decayRate": 0.5, "step": 3.0)") == 2);
  CHECK(rateAt(4, R"(SigmoidSchedule", "initialValue": 8, "gamma": 0.5, "stepSize": 4)") == 4);
  CHECK(rateAt(2, R"(PolySchedule", "initialValue": 8, "power": 2, "maxIter": 4)") == 18);
  CHECK(rateAt(2, R"(PolySchedule", "initialValue": 9, "power": -1, "maxIter": 4)") == 6);
  CHECK(rateAt(4, R"(PolySchedule", "initialValue": 8, "power": 2, "maxIter": 4)") == 0);
  CHECK(rateAt(0, R"(RampSchedule", "numIter": 4, "baseSchedule": {"@class": "a.FixedSchedule", "value": 8})") == 2);
  const std::string oddCycle = R"(CycleSchedule", "initialLearningRate": 1, "maxLearningRate": 4, "cycleLength": 7,
                                  "annealingLength": 2, "annealingDecay": 0.5)";
  for (int64_t epoch = 0; const double rate : {1.0, 2.5, 4.0, 2.5, 2.0, 1.0, 0.5, 1.0})
    CHECK(rateAt(epoch++, oddCycle) == rate);
  CHECK(rateAt(11, R"(MapSchedule", "values": {"0": 4, "10": 1, "2": 8})") == 1);
  CHECK(rateAt(1, R"(CycleSchedule", "initialLearningRate": 1, "maxLearningRate": 4, "cycleLength": 5,
                     "annealingLength": 1, "annealingDecay": 0.1)") == 2.5);
  CHECK_FAILS(rateAt(0, R"(MySchedule")"), "the class MySchedule is not supported");
}

TEST_CASE("SameDiff's regularization and maximizing carry over", "[nd4j]") {
  const auto term = [](const std::string& kind, const std::string& field, const std::string& schedule = "Fixed") {
    return R"({"@class": ")" + kind + R"(", ")" + field + R"(": {"@class": ")" + schedule +
           R"(Schedule", "value": 0.25})";
  };
  const auto with = [](const std::string& terms) {
    const std::string rest = R"(, "minimize": false, "regularization": [)" + terms + "}]";
    return loaded(weightedSum().finish(withUpdater(R"(Sgd", "learningRate": 2)", rest)));
  };
  SameDiff sd = with(term("L1Regularization", "l1") + "}," + term("L2Regularization", "l2") + "}," +
                     term("WeightDecay", "coeff") + R"(, "applyLR": false)");
  sd.fitBatch({{"x", f32({1, 2}, {3, 4})}});
  CHECK_THAT(sd.getVariable("w").getArr(), CloseTo(f32({1 + (2 * (3 - 0.5)) - 0.25, 2 + (2 * (4 - 0.75)) - 0.5})));
  CHECK_FAILS(with(term("WeightDecay", "coeff", "Step")), "WeightDecay with a schedule is not supported");
}

TEST_CASE("what a SameDiff file holds and dodiff lacks is refused by name", "[nd4j]") {
  FlatFile file;
  const int x = file.leaf("x", flat::Kind_Placeholder, f32({0}));
  file.op("c", {{"op", "zeta"}}, {file.op("a", {{"op", "zeta"}}, {x}), file.op("b", {{"op", "barnes_gains"}}, {x})});
  CHECK_FAILS(loaded(file.finish()), R"(not supported: barnes_gains (1 node: "b"), zeta (2 nodes, such as "a"))");
  CHECK_FAILS(afterOneOp(Json::object()), "before SameDiff stored the names of its ops");
  CHECK_FAILS(afterOneOp({{"op", "softmax"}, {"i", {0, 1}}}),
              R"(softmax "y": its attribute "iArgs[1]" is not supported)");
  CHECK_FAILS(afterOneOp({{"op", "tanh"}, {"dimensions", {0}}}), R"("dimensions" is not supported)");
  CHECK_FAILS(afterOneOp({{"op", "tanh"}}, 2), "its input 1 is not supported");
  CHECK_FAILS(afterOneOp({{"op", "maxpool2d"}, {"i", {2}}}), R"("iArgs[1]" is missing)");
  CHECK_FAILS(loaded("SDNB\1\2\3\4"), ".sdnb container");
  CHECK_FAILS(loaded("PK\3\4" + std::string(26, '\0') + "model.shard0-of-1.sdnb"), ".sdz archive");
  CHECK_FAILS(loaded(weightedSum().finish(withUpdater(R"(Nesterovs", "momentum": 0.9, "momentumISchedule": {})"))),
              "the momentumISchedule of Nesterovs is not supported");
  CHECK_FAILS(loaded(weightedSum().finish("{")), "the training configuration: it is damaged");
  CHECK_FAILS(loaded(weightedSum().finish(R"({"iterationCount": 1e300})")), "its iterationCount cannot be 1e+300");
  CHECK_FAILS(afterOneOp({{"op", "conv1d"}, {"i", {INT64_MAX, 1, 0, 2, 2, 0}}}), "overflows");

  FlatFile cyclic;
  cyclic.op("y", {{"op", "tanh"}}, {1});
  CHECK_FAILS(loaded(cyclic.finish()), R"("y" depends on itself)");
}

TEST_CASE("a SameDiff file that is cut off or changed is refused or read, and never more", "[nd4j]") {
  const std::string whole = readFile(sourceFolder() / "tests/ops/formats/samediff/data/weighted_sum.fb");
  CHECK(loaded(whole).getTrainingProgress().steps == 5);
  CHECK_FAILS(loaded(whole.substr(0, whole.size() / 2)), "cut off");
  size_t refused = 0;
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] = static_cast<char>(changed[i] ^ (1 << (i % 8)));
    refused += isReadable(changed) ? 0 : 1;
  }
  CHECK(refused > whole.size() / 4);
}

TEST_CASE("an op with absurd arguments or without inputs is refused or read, and never more", "[nd4j]") {
  size_t refused = 0;
  for (const Json& record : readRecords("tests/ops/formats/samediff/data/ops.jsonl")) {
    INFO(record["op"]);
    for (size_t i = 0; i < record.value("i", Sizes()).size(); ++i) {
      for (const int64_t absurd : {int64_t{-7}, int64_t{0}, INT64_MIN, INT64_MAX}) {
        Json changed = record;
        changed["i"][i] = absurd;
        refused += isReadable(fileFor(changed).first) ? 0 : 1;
      }
    }
    Json bare = record;
    bare["inputs"].clear();
    CHECK(isReadable(fileFor(bare).first) == record["inputs"].empty());
  }
  CHECK(refused > 500);
}

TEST_CASE("write the sample of a SameDiff file", "[.][write-samediff-sample]") {
  FlatFile file = weightedSum();
  file.updaterState("w", {{"V", f32({1, 2})}});
  const std::string bytes = file.finish(withUpdater(R"(Nesterovs", "momentum": 0.9)", R"(, "iterationCount": 5)"));
  REQUIRE_NOTHROW(writeFile(sourceFolder() / "tests/ops/formats/samediff/data/weighted_sum.fb", bytes));
}
