// Data-parallel training, with threads as the ranks. tests/tools/graph_train_test.cpp has the same over MPI.

#include <algorithm>
#include <array>
#include <barrier>
#include <thread>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/indexing.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>

#include "graph/tensor/dispatch.h"
#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

struct Meeting {
  explicit Meeting(int count) : barrier(count), offers(count) {}

  std::barrier<> barrier;
  std::vector<Tensor> offers;
};

class ThreadRank : public Communicator {
 public:
  ThreadRank(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  int rankCount() const override { return static_cast<int>(meeting_.offers.size()); }

  void sum(std::span<Tensor> tensors) override {
    for (Tensor& tensor : tensors) {
      const std::vector<Tensor> offers = exchange(tensor);
      dispatch<Kinds::floating>(tensor.dataType(), [&]<class T>() {
        T* total = tensor.mutableValues<T>().data();
        std::fill_n(total, tensor.size(), 0);
        for (const Tensor& offer : offers)
          std::transform(total, total + tensor.size(), offer.values<T>().data(), total, std::plus{});
      });
    }
  }

  void broadcast(std::span<Tensor> tensors) override {
    for (Tensor& tensor : tensors) std::ranges::copy(exchange(tensor)[0].bytes(), tensor.mutableBytes().begin());
  }

 private:
  std::vector<Tensor> exchange(const Tensor& tensor) {
    meeting_.offers[rank_] = tensor.clone();
    meeting_.barrier.arrive_and_wait();
    std::vector<Tensor> offers = meeting_.offers;
    meeting_.barrier.arrive_and_wait();
    return offers;
  }

  Meeting& meeting_;
  int rank_;
};

struct Rank {
  SameDiff model;
  DataSet data;
  FitOptions options;
  History history;
  std::string error;
};

void fitTogether(std::span<Rank> ranks) {
  Meeting meeting(static_cast<int>(ranks.size()));
  std::vector<std::jthread> threads;
  for (Rank& rank : ranks) {
    rank.options.communicator = std::make_shared<ThreadRank>(meeting, static_cast<int>(threads.size()));
    rank.model.setCompileOptions({.threads = 1});
    threads.emplace_back([&rank] {
      try {
        rank.history = rank.model.fit(rank.data, rank.options);
      } catch (const Error& error) {
        rank.error = error.what();
      }
    });
  }
}

Rank learner(const TrainingConfig& config = {.batchSize = 4}) {
  return {classifier(config), examples(25), {.epochs = 2, .validation = examples(7, 3)}};
}

}  // namespace

TEST_CASE("ranks match one process on the same batches, also where one has no share", "[training]") {
  for (const int64_t accumulation : {1, 2}) {
    const TrainingConfig config{
        .updater = Adam{0.01}, .batchSize = 8, .accumulation = accumulation, .clipGlobalNorm = 0.2};
    Rank alone = learner(config);
    const History expected = alone.model.fit(alone.data, alone.options);
    std::array ranks = {learner(config), learner(config), learner(config)};
    ranks[1].model.getVariable("head/b").setArray(f32({5, 6, 7}));
    fitTogether(ranks);
    for (const Rank& rank : ranks) {
      CHECK(rank.error.empty());
      checkSame(weightsOf(rank.model), weightsOf(ranks[0].model));
      CHECK_THAT(f32(rank.history.stepLosses), CloseTo(f32(expected.stepLosses)));
      CHECK_THAT(f32(rank.history.validationLosses), CloseTo(f32(expected.validationLosses)));
    }
    checkSame(weightsOf(ranks[0].model), weightsOf(alone.model), {1e-4, 1e-5});
  }
}

TEST_CASE_METHOD(ScratchFolder, "frozen weights stay part of the base when the ranks align them", "[training]") {
  std::array ranks = {learner(), learner()};
  for (Rank& rank : ranks) rank.model.freeze({"hidden/*"});
  fitTogether(ranks);
  fitTogether(ranks);
  ranks[0].model.saveCheckpoint(path() / "run.ddg", {.withoutBase = true});
  CHECK_FAILS(classifier({}, Layers::plain, 1).restoreCheckpoint(path() / "run.ddg"), "of another base");
}

TEST_CASE("ranks match one process for a masked mean beside a sum and a penalty", "[training]") {
  const auto rank = [] {
    SameDiff sd;
    const SDVariable w = sd.var("w", f64({}, {2}));
    const SDVariable errors = square(sd.placeHolder("x", DType::f64, {"batch"}) - w);
    const SDVariable mask = sd.placeHolder("mask", DType::f64, {"batch"});
    sd.setLossVariables({sum(errors * mask) / sum(mask), errors, square(w)});
    sd.setTrainingConfig({.updater = Sgd{0.01}, .shuffle = false});
    const TensorMap data = {{"x", f64({1, 2, 4, 8, 16})}, {"mask", f64({0, 0, 1, 0, 3})}};
    return Rank{std::move(sd), data, {.epochs = 2, .validation = data}};
  };
  Rank alone = rank();
  const History expected = alone.model.fit(alone.data, alone.options);
  std::array ranks = {rank(), rank()};
  fitTogether(ranks);
  CHECK_THAT(f64(ranks[0].history.stepLosses), CloseTo(f64(expected.stepLosses)));
  CHECK_THAT(f64({}, {ranks[0].history.validationLosses.at(0)}), CloseTo(f64({}, {expected.stepLosses[1]})));
  checkSame(weightsOf(ranks[0].model), weightsOf(alone.model), {1e-12, 0});
}

TEST_CASE("ranks match one process on sequences, though each pads its own share", "[training]") {
  const auto rank = [] {
    const TensorMap data = collate(sentences(11));
    return Rank{tagger({.updater = Sgd{0.5}, .batchSize = 5}), data, {.epochs = 2, .validation = data}};
  };
  Rank alone = rank();
  const History expected = alone.model.fit(alone.data, alone.options);
  std::array ranks = {rank(), rank()};
  fitTogether(ranks);
  CHECK_THAT(f32(ranks[0].history.stepLosses), CloseTo(f32(expected.stepLosses)));
  CHECK_THAT(f32(ranks[1].history.validationLosses), CloseTo(f32(expected.validationLosses)));
  checkSame(weightsOf(ranks[0].model), weightsOf(alone.model), {1e-4, 1e-5});
}

TEST_CASE("gradients of any size and type arrive whole", "[training]") {
  const Tensor slope = randomTensor(DType::f32, {1100000}, 1);
  const auto rank = [&] {
    SameDiff sd;
    const SDVariable x = mean(sd.placeHolder("x", DType::f32, {"batch"}));
    sd.setLossVariables({sd.var("odd", f32({0, 0, 0})) * x,
                         sd.var("large", DType::f32, slope.shape()) * sd.constant(slope) * x,
                         sd.var("wide", f64({0, 0})) * 3});
    sd.setTrainingConfig({NoOp{}});
    return Rank{std::move(sd), {{"x", f32({1, -3})}}};
  };
  std::array ranks = {rank(), rank()};
  fitTogether(ranks);
  checkSame(weightsOf(ranks[1].model), {{"odd", f32({1, 1, 1})}, {"large", slope}, {"wide", f64({-3, -3})}}, {1e-6, 0});
}

TEST_CASE("a source gives each rank its share, and the epoch lasts until all have run out", "[training]") {
  const BatchSource source = [](const BatchRequest& request) -> std::optional<TensorMap> {
    if (request.index > request.rank) return std::nullopt;
    return TensorMap{{"x", f64({1, 2}, {1.5 + request.rank + request.rankCount, -1})}};
  };
  std::array ranks = {Rank{bowl({Sgd{0}}), source}, Rank{bowl({Sgd{0}}), source}};
  fitTogether(ranks);
  CHECK(ranks[0].history.stepLosses == std::vector{12.5, 16.0});
}

TEST_CASE("each rank has draws of its own", "[training]") {
  const auto rank = [] {
    SameDiff sd;
    sd.setLossVariables(
        {nn::dropout(sd.var("w", DType::f32, {64})) * mean(sd.placeHolder("x", DType::f32, {"batch"}))});
    sd.setTrainingConfig({NoOp{}});
    return Rank{std::move(sd), {{"x", f32({1, 1})}}};
  };
  std::array ranks = {rank(), rank()};
  fitTogether(ranks);
  // What one rank keeps and the other drops has the gradient 1.
  CHECK(std::ranges::count(weightsOf(ranks[0].model).at("w").values<float>(), -1) > 16);
}

TEST_CASE("what ends one rank ends all", "[training]") {
  std::array ranks = {learner(), learner()};
  SECTION("a request to stop") {
    ranks[1].options.listeners = {stopAfter(3)};
    fitTogether(ranks);
    CHECK(ranks[0].history.stepLosses.size() == 3);
  }
  SECTION("an error in a listener") {
    ranks[0].options.listeners = {{.epochDone = [](FitState&) { throw Error("the disk is full"); }}};
    fitTogether(ranks);
    CHECK(ranks[0].error == "the disk is full");
    CHECK(ranks[1].error == "another rank has failed");
  }
  SECTION("a difference between them") {
    ranks[1].data = examples(24);
    fitTogether(ranks);
    CHECK_THAT(ranks[1].error, ContainsSubstring("rank 1 differs from rank 0"));
    CHECK(ranks[0].error == "another rank has failed");
  }
  SECTION("a NaN") {
    TensorMap data = examples(25);
    data.at("x").mutableValues<float>()[0] = kNan;
    ranks[0].data = ranks[1].data = data;
    fitTogether(ranks);
    CHECK_THAT(ranks[0].error, ContainsSubstring("the loss is NaN") && ContainsSubstring("example 0 holds NaN"));
    CHECK(ranks[1].error == ranks[0].error);
    Rank alone = learner();
    alone.model.fit(alone.data, {.steps = ranks[0].model.getTrainingProgress().steps});
    for (const Rank& rank : ranks) checkSame(weightsOf(rank.model), weightsOf(alone.model), {1e-4, 1e-5});
  }
}

TEST_CASE("ranks add up the rows that each has used of a table", "[training]") {
  const auto rank = [] {
    SameDiff sd;
    const SDVariable table = sd.var("table", randomTensor(DType::f64, {50, 2}, 1));
    sd.setLossVariables({mean(square(gather(table, sd.placeHolder("a", DType::i64, {"batch"})) - 1))});
    sd.setTrainingConfig({.updater = Adam{0.1}, .batchSize = 7, .clipNorm = 0.1, .lazyEmbeddings = true});
    return Rank{std::move(sd), TensorMap{{"a", randomTensor(DType::i64, {15}, 2, {-4, 4})}}, {.epochs = 2}};
  };
  Rank alone = rank();
  alone.model.fit(alone.data, alone.options);
  std::array ranks = {rank(), rank(), rank()};
  fitTogether(ranks);
  for (const Rank& each : ranks) {
    CHECK(each.error.empty());
    checkSame(weightsOf(each.model), weightsOf(ranks[0].model));
  }
  checkSame(weightsOf(ranks[0].model), weightsOf(alone.model), {1e-9, 1e-11});
}
