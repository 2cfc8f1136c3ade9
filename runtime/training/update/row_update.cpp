#include "runtime/training/update/row_update.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <ranges>

#include "graph/copy.h"
#include "graph/support/lists.h"
#include "graph/support/machine.h"
#include "graph/threads/parallel.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

/// Enough to outweigh the call of a plan, and few enough for all of Adam's arrays to stay in the L2 cache.
constexpr int64_t kBlockElements = 8192;
/// A row that is picked out costs about this many times as much as one in a sweep over all, due to the copies and the
/// dry run.
constexpr int64_t kCostOfPickedRow = 3;

}  // namespace

Sizes RowUpdate::blockFor(const SparseGradient& gradient) {
  return {std::clamp<int64_t>(kBlockElements / gradient.width(), 1, gradient.tableRows()) * gradient.width()};
}

RowUpdate::RowUpdate(Formulas formulas, const SDVariable& gradientBlock, const SparseGradient& gradient,
                     ChangingRows changing, const CompileOptions& options)
    : formulas_(std::move(formulas)),
      gradient_(gradient),
      changing_(changing),
      options_(options),
      guard_(formulas_),
      workspaces_(options.threads > 0 ? options.threads : defaultThreadCount()) {
  options_.threads = 1;
  const Graph& graph = formulas_.assignments.graph();
  std::vector<Donation> donations;
  for (const Formulas::Change& change : formulas_.changes) {
    donations.push_back({inputs_.size(), inputs_.size()});
    inputs_.push_back(graph.idOf(change.before));
  }
  inputs_.push_back(graph.idOf(gradientBlock));
  for (const ValueId leaf : leaves(graph, kVariable)) {
    if (std::ranges::count(inputs_, leaf) > 0) continue;
    inputs_.push_back(leaf);
    scalars_.push_back(graph.value(leaf).variable);
  }
  update_ = compile(mapped(formulas_.changes, std::mem_fn(&Formulas::Change::after)), donations);
  dryRun_ = compile(guard_.extremes(), {});
}

std::unique_ptr<GraphExecutor> RowUpdate::compile(const Variables& outputs,
                                                  const std::vector<Donation>& donations) const {
  const Graph& graph = formulas_.assignments.graph();
  return std::make_unique<GraphExecutor>(extract(graph, inputs_, graph.idsOf(outputs)), options_, donations);
}

std::vector<uint64_t> RowUpdate::stateVersions() const {
  return mapped(formulas_.changes | std::views::drop(1),
                [](const Formulas::Change& change) { return change.slot->version(); });
}

/// For a state that something else has written, such as an earlier run of the program.
void RowUpdate::findRowsWithState() {
  knownVersions_ = stateVersions();
  wasUsed_.resize(gradient_.tableRows());
  for (size_t i = 1; i < formulas_.changes.size(); ++i) {
    const std::byte* state = formulas_.changes[i].slot->resident().bytes().data();
    const std::vector<std::byte> zeros(rowBytes(i));
    for (int64_t row = 0; row < gradient_.tableRows(); ++row) {
      if (std::memcmp(state + (row * zeros.size()), zeros.data(), zeros.size()) != 0) addUsedRow(row);
    }
  }
}

void RowUpdate::addUsedRow(int64_t row) {
  if (wasUsed_[row]) return;
  everUsed_.push_back(row);
  wasUsed_[row] = true;
}

void RowUpdate::chooseRows() {
  rows_ = gradient_.rows();
  if (changing_ != ChangingRows::everUsed) return;
  if (knownVersions_ != stateVersions()) findRowsWithState();
  for (const int64_t row : rows_) addUsedRow(row);
  if (std::ssize(everUsed_) * kCostOfPickedRow > gradient_.tableRows()) {
    changing_ = ChangingRows::all;
    everUsed_ = std::vector<int64_t>();
  }
  rows_ = everUsed_;
}

int64_t RowUpdate::rowCount() const {
  return changing_ == ChangingRows::all ? gradient_.tableRows() : std::ssize(rows_);
}

size_t RowUpdate::rowBytes(size_t change) const {
  return static_cast<size_t>(gradient_.width()) * byteSize(formulas_.changes[change].slot->type().dtype);
}

std::optional<std::string> RowUpdate::findFault() {
  const auto start = std::chrono::steady_clock::now();
  chooseRows();
  std::optional<std::string> fault = guard_.findFault([&](std::span<Bounds> bounds) { dryRun(bounds); });
  checkTime_ = std::chrono::steady_clock::now() - start;
  return fault;
}

void RowUpdate::dryRun(std::span<Bounds> bounds) {
  arrays_.clear();
  // Nothing is written through these.
  for (const Formulas::Change& change : formulas_.changes)
    arrays_.push_back(const_cast<std::byte*>(change.slot->resident().bytes().data()));
  for (Workspace& workspace : workspaces_) workspace.bounds.assign(bounds.size(), {});
  forEachBlock([&](Workspace& own, bool) {
    dryRun_->run(own.inputs, own.extremes);
    for (size_t i = 0; i < bounds.size(); ++i)
      own.bounds[i] =
          hull(own.bounds[i], {own.extremes[2 * i].item<double>(), own.extremes[(2 * i) + 1].item<double>()});
  });
  for (const Workspace& workspace : workspaces_) std::ranges::transform(bounds, workspace.bounds, bounds.begin(), hull);
}

void RowUpdate::apply(Profile* profile) {
  const auto start = std::chrono::steady_clock::now();
  arrays_.clear();
  for (const Formulas::Change& change : formulas_.changes) arrays_.push_back(change.slot->beginWrite().data());
  forEachBlock([&](Workspace& own, bool isInPlace) {
    update_->run(own.inputs, own.outputs);
    if (!isInPlace) store(own);
  });
  if (changing_ == ChangingRows::all) guard_.noteApplied();
  if (changing_ == ChangingRows::everUsed) knownVersions_ = stateVersions();
  if (profile == nullptr) return;

  const std::chrono::duration<double> time = checkTime_ + (std::chrono::steady_clock::now() - start);
  double bytes = 0;
  for (size_t i = 0; i < arrays_.size(); ++i) bytes += 2 * static_cast<double>(rowCount() * rowBytes(i));
  profile->push_back({formulas_.changes[0].name, "blocks of rows", time.count(), 0, bytes});
}

void RowUpdate::forEachBlock(const std::function<void(Workspace&, bool)>& action) {
  const int64_t blockRows = formulas_.block.value()[0] / gradient_.width();
  const auto views = mapped(scalars_, [](const StateSlot& slot) {
    return Tensor::borrowBytes(slot->type().dtype, {}, slot->resident().bytes());
  });
  parallelFor((rowCount() + blockRows - 1) / blockRows, static_cast<int>(workspaces_.size()),
              [&](int64_t block, int thread) {
                Workspace& own = workspaceOf(thread);
                std::ranges::copy_backward(views, own.inputs.end());
                action(own, load(block, own));
              });
}

RowUpdate::Workspace& RowUpdate::workspaceOf(int thread) {
  Workspace& own = workspaces_[thread];
  if (!own.blocks.empty()) return own;
  const size_t changes = formulas_.changes.size();
  own.inputs.resize(inputs_.size());
  own.outputs.resize(changes);
  own.extremes.resize(2 * changes);
  own.blocks = mapped(partOf(inputs_, 0, changes + 1), [&](ValueId leaf) {
    return Tensor::uninitialized(formulas_.assignments.graph().type(leaf).dtype, formulas_.block.value());
  });
  return own;
}

/// Returns whether the block is used in place. A short one is filled up with its last row.
bool RowUpdate::load(int64_t block, Workspace& workspace) const {
  const Sizes& shape = formulas_.block.value();
  const int64_t blockRows = shape[0] / gradient_.width();
  const bool isSweep = changing_ == ChangingRows::all;
  workspace.rows.resize(blockRows);
  for (int64_t i = 0; i < blockRows; ++i) {
    const int64_t position = std::min((block * blockRows) + i, rowCount() - 1);
    workspace.rows[i] = isSweep ? position : rows_[position];
  }
  const bool isInPlace = isSweep && (block + 1) * blockRows <= rowCount();

  for (size_t i = 0; i < arrays_.size(); ++i) {
    const size_t width = rowBytes(i);
    std::span<std::byte> memory = workspace.blocks[i].mutableBytes();
    if (isInPlace) memory = {arrays_[i] + (workspace.rows[0] * width), memory.size()};
    for (int64_t j = 0; j < blockRows && !isInPlace; ++j)
      std::memcpy(&memory[j * width], arrays_[i] + (workspace.rows[j] * width), width);
    workspace.inputs[i] = workspace.outputs[i] =
        Tensor::borrowMutableBytes(workspace.blocks[i].dataType(), shape, memory);
  }

  const std::span<std::byte> gradient = workspace.blocks.back().mutableBytes();
  const size_t width = gradient_.rowBytes();
  if (changing_ != ChangingRows::used) std::memset(gradient.data(), 0, gradient.size());
  for (int64_t j = 0; j < blockRows; ++j) {
    if (const std::byte* row = gradient_.find(workspace.rows[j])) std::memcpy(&gradient[j * width], row, width);
  }
  workspace.inputs[arrays_.size()] = Tensor::borrowBytes(gradient_.dataType(), shape, gradient);
  return isInPlace;
}

void RowUpdate::store(const Workspace& workspace) const {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const size_t width = rowBytes(i);
    const std::byte* next = workspace.blocks[i].bytes().data();
    for (const int64_t row : workspace.rows)
      std::memcpy(arrays_[i] + (row * width), std::exchange(next, next + width), width);
  }
}

}  // namespace dodiff
