#include <algorithm>
#include <cctype>

#include <dodiff/activations.h>
#include <dodiff/matmul.h>
#include <dodiff/rnn.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

/// Hands out the numbers of a list attribute to the activations that take one, in order.
class Numbers {
 public:
  Numbers(const ForeignNode& n, std::string_view name)
      : numbers_(n.has(name) ? n.attr<std::vector<double>>(name) : std::vector<double>{}) {}

  double nextOr(double fallback) { return next_ < numbers_.size() ? numbers_[next_++] : fallback; }

 private:
  std::vector<double> numbers_;
  size_t next_ = 0;
};

rnn::Activation activationNamed(std::string name, Numbers& alphas, Numbers& betas) {
  using X = const SDVariable&;
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (name == "relu") return nn::relu;
  if (name == "tanh") return [](X x) { return tanh(x); };
  if (name == "sigmoid") return nn::sigmoid;
  if (name == "softsign") return nn::softsign;
  if (name == "softplus") return nn::softplus;
  if (name == "elu") return [a = alphas.nextOr(1)](X x) { return nn::elu(x, a); };
  if (name == "leakyrelu") return [a = alphas.nextOr(0.01)](X x) { return nn::leakyRelu(x, a); };
  if (name == "thresholdedrelu") return [a = alphas.nextOr(1)](X x) { return nn::thresholdedRelu(x, a); };
  if (name == "affine") return [a = alphas.nextOr(1), b = betas.nextOr(0)](X x) { return a * x + b; };
  if (name == "scaledtanh") return [a = alphas.nextOr(1), b = betas.nextOr(1)](X x) { return a * tanh(b * x); };
  if (name == "hardsigmoid") {
    return [a = alphas.nextOr(0.2), b = betas.nextOr(0.5)](X x) { return nn::hardSigmoid(x, a, b); };
  }
  fail("it has the unknown activation {:?}", name);
}

/// One direction of a node.
class Direction {
 public:
  Direction(const ForeignNode& n, size_t index, size_t count) : n_(&n), index_(index), count_(count) {}

  /// This direction's part of an input, which has the directions along `axis`. Empty if it is left out.
  SDVariable part(size_t input, int64_t axis = 0) const {
    if (!n_->hasInput(input)) return {};
    return squeeze(split((*n_)[input], static_cast<int64_t>(count_), axis)[index_], {axis});
  }
  SDVariable state(size_t input) const { return part(input, n_->integer("layout", 0)); }

  rnn::Weights weights() const {
    const Variables biases = n_->hasInput(3) ? split(part(3), 2) : Variables(2);
    return {permute(part(1), {1, 0}), permute(part(2), {1, 0}), biases[0], biases[1]};
  }

  rnn::Options options() const {
    return {.initialHidden = state(5),
            .lengths = n_->optional(4),
            .reverse = index_ == 1 || n_->text("direction", "") == "reverse",
            .batchFirst = n_->flag("layout"),
            .clip = n_->has("clip") ? std::optional(n_->attr<double>("clip")) : std::nullopt};
  }

  /// Empty ones stand for the defaults.
  std::vector<rnn::Activation> activations(size_t each) const {
    if (!n_->has("activations")) return std::vector<rnn::Activation>(each);
    const auto& names = n_->attr<Strings>("activations");
    if (names.size() < each * count_) fail("it needs {} activations, but has {}", each * count_, names.size());
    Numbers alphas(*n_, "activation_alpha");
    Numbers betas(*n_, "activation_beta");
    const auto all = mapped(names, [&](const std::string& name) { return activationNamed(name, alphas, betas); });
    return partOf(all, index_ * each, (index_ + 1) * each);
  }

 private:
  const ForeignNode* n_;
  size_t index_;
  size_t count_;
};

Translator recurrent(rnn::Result (*layer)(const ForeignNode&, const Direction&)) {
  return [layer](const ForeignNode& n) {
    const auto count = n.choice<size_t>("direction", {{"forward", 1}, {"reverse", 1}, {"bidirectional", 2}});
    const int64_t layout = n.integer("layout", 0);
    if (layout != 0 && layout != 1) fail("its layout must be 0 or 1, not {}", layout);
    std::vector<rnn::Result> results;
    for (size_t i = 0; i < count; ++i) results.push_back(layer(n, Direction(n, i, count)));

    const auto output = [&](size_t index, SDVariable rnn::Result::* member, int64_t axis) {
      if (!n.wants(index) || !(results[0].*member)) return SDVariable();
      return count == 1 ? expandDims(results[0].*member, {axis}) : stack(mapped(results, std::mem_fn(member)), axis);
    };
    return partOf(Variables{output(0, &rnn::Result::sequence, 1 + layout), output(1, &rnn::Result::hidden, layout),
                            output(2, &rnn::Result::cell, layout)},
                  0, n.outputCount());
  };
}

rnn::Result simple(const ForeignNode& n, const Direction& d) {
  return rnn::simpleRnn(n[0], d.weights(), d.options(), d.activations(1)[0]);
}

rnn::Result gru(const ForeignNode& n, const Direction& d) {
  const std::vector<rnn::Activation> activations = d.activations(2);
  return rnn::gru(n[0], d.weights(), d.options(), {n.flag("linear_before_reset"), activations[0], activations[1]});
}

rnn::Result lstm(const ForeignNode& n, const Direction& d) {
  const std::vector<rnn::Activation> activations = d.activations(3);
  return rnn::lstmLayer(n[0], d.weights(), d.options(),
                        {.initialCell = d.state(6),
                         .peepholes = d.part(7),
                         .order = rnn::GateOrder::iofc,
                         .coupleGates = n.flag("input_forget"),
                         .gate = activations[0],
                         .candidate = activations[1],
                         .output = activations[2]});
}

}  // namespace

void addRecurrent(Translators& table) {
  table.add("RNN", "scan", recurrent(simple));
  table.add("GRU", "scan", recurrent(gru));
  table.add("LSTM", "scan", recurrent(lstm));
}

}  // namespace dodiff::onnx_ops
