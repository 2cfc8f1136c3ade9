#include "runtime/lower/generated_scan.h"

#include <algorithm>
#include <numeric>

#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"
#include "ops/control_flow/ops.h"
#include "runtime/jit/scan/batched_loop.h"
#include "runtime/jit/scan/packed_loop.h"

namespace dodiff {
namespace {

using jit::BatchedLoop;
using jit::Cursor;

/// From this size on, an axis is first tried as the batch axis. A shorter one is first unrolled.
constexpr int64_t kLongAxis = 64;
constexpr int64_t kShortestBatch = 4;
/// For one element of a sequence that has to be transposed.
constexpr double kTransposeCycles = 2;

/// What holds for any number of steps and any layout of the operands.
struct ScanCode {
  ScanCode(jit::UnrolledBody unrolled, jit::Backend backend)
      : body(std::move(unrolled)), backend(backend), packed(body, backend) {
    const size_t laneBytes = bytesOf(body.widthOf(std::vector(body.graph.ops().size(), true)));
    const double vectors = std::max<double>(body.batch, 1) * laneBytes / vectorBytesOf(backend);
    elementwiseCycles = body.graph.elementwiseInstructions() * vectors * jit::kIssueCycles;
  }

  jit::UnrolledBody body;
  jit::Backend backend;
  jit::PackedLoop packed;
  /// What the elementwise ops of a step take in full vectors, as they would in the kernels of the body.
  double elementwiseCycles;
};

/// What of a binding decides the code.
struct CodeKey {
  CodeKey(const Graph& body, const Binding& binding) : backend(jit::bestBackend()) {
    for (ValueId id = 0; id < body.valueCount(); ++id) sizes.push_back(binding.sizesOf(body.type(id)));
    for (const Node& node : body.nodes()) {
      for (size_t i = 0; i < node.inputs.size() && !node.op->traits.elementwise; ++i) {
        if (node.op->role(i) == Role::data || !body.producer(node.inputs[i]).is(kSizeValue)) continue;
        selectors.push_back(bound(body.value(node.inputs[i]), binding).constant.value());
      }
    }
  }

  bool operator==(const CodeKey& other) const {
    return backend == other.backend && sizes == other.sizes &&
           std::ranges::equal(selectors, other.selectors, identical);
  }

  jit::Backend backend;
  std::vector<Sizes> sizes;
  /// The operands that follow from sizes, and that select elements or give axes.
  std::vector<Tensor> selectors;
};

/// In order, with 0 for none: the longest axis of the states, and that of all that changes.
Sizes batchesToTry(const Graph& body, const BodyParts& parts, const Binding& binding) {
  Sizes batches = {0};
  for (const size_t end : {parts.states, parts.firstCapture()}) {
    int64_t longest = 0;
    for (const ValueId input : std::span(body.inputs()).first(end)) {
      for (const int64_t size : binding.sizesOf(body.type(input))) longest = std::max(longest, size);
    }
    if (longest >= kShortestBatch && longest != batches.back()) batches.push_back(longest);
  }
  std::ranges::stable_partition(batches, [](int64_t batch) { return batch >= kLongAxis; });
  return batches;
}

std::shared_ptr<const ScanCode> generateCode(const Graph& body, const Node& scan, const Binding& binding,
                                             jit::Backend backend) {
  if (backend == jit::Backend::interpreter) return nullptr;
  for (const int64_t batch : batchesToTry(body, BodyParts(scan), binding)) {
    std::optional<jit::UnrolledBody> unrolled = jit::unroll(body, scan, binding, batch);
    if (unrolled && (batch == 0 || BatchedLoop::canRun(*unrolled)))
      return std::make_shared<const ScanCode>(std::move(*unrolled), backend);
  }
  return nullptr;
}

/// Null if there is none. The memo keeps the last, so a new number of steps needs no new code.
std::shared_ptr<const ScanCode> codeFor(const LowerContext& c, const Graph& body) {
  auto& [lastKey, code] = c.memo().get<std::pair<std::optional<CodeKey>, std::shared_ptr<const ScanCode>>>();
  CodeKey key(body, c.builder().binding());
  if (lastKey != key) code = generateCode(body, c.node(), c.builder().binding(), key.backend);
  lastKey = std::move(key);
  return code;
}

/// The run-time half. Its scratch memory holds what the steps pass on (totals and a loop's condition), the cursors, and
/// that of the two loops.
struct GeneratedScan {
  /// Where a cursor starts, in bytes from an operand or else from the scratch memory.
  struct Start {
    std::optional<size_t> operand;
    int64_t offset = 0;
    int64_t perStep = 0;
  };

  size_t packedOffset() const { return passedBytes + alignUp(starts.size() * sizeof(Cursor)); }
  size_t batchedOffset() const { return packedOffset() + alignUp(code->packed.scratchBytes()); }
  size_t scratchBytes() const { return batchedOffset() + (batched ? batched->scratchBytes() : 0); }

  void run(std::span<std::byte* const> operands, std::byte* scratch) const {
    // Few enough to notice a cancellation in time.
    constexpr int64_t kStepsAtOnce = 4096;
    auto* const cursors = reinterpret_cast<Cursor*>(scratch + passedBytes);
    const auto moveTo = [&](int64_t step) {
      std::ranges::transform(starts, cursors, [&](const Start& start) -> Cursor {
        if (!start.operand) return {scratch + start.offset, start.perStep};
        return {operands[*start.operand] + start.offset + (step * start.perStep), start.perStep};
      });
    };
    moveTo(0);
    code->packed.readStates(cursors, scratch + packedOffset());
    if (batched) batched->readStates(cursors, scratch + batchedOffset());
    const bool isLoop = code->body.hasCondition;
    const int64_t stepsAtOnce = batched ? BatchedLoop::stepsAtOnce(code->body) : kStepsAtOnce;
    int64_t done = 0;
    for (bool goesOn = !isLoop || *operands[beginsOperand] != std::byte{0}; goesOn && done < steps;) {
      checkCancelled();
      if (done > 0) moveTo(done);
      const int64_t count = std::min(steps - done, stepsAtOnce);
      if (batched) batched->advance(cursors, count, scratch + batchedOffset());
      done += code->packed.advance(cursors, count, scratch + packedOffset());
      goesOn = !isLoop || scratch[starts.back().offset] != std::byte{0};
    }
    if (isLoop) *reinterpret_cast<int64_t*>(operands.back()) = done;
    code->packed.writeStates(cursors, scratch + packedOffset());
    if (batched) batched->writeStates(cursors, scratch + batchedOffset());
  }

  std::shared_ptr<const ScanCode> code;
  std::optional<BatchedLoop> batched;
  int64_t steps = INT64_MAX;
  /// For a loop. The last operand then gets the number of steps.
  size_t beginsOperand = 0;
  /// For each input of the unrolled body, and then for each output.
  std::vector<Start> starts;
  size_t passedBytes = 0;
};

/// Packed, with this axis innermost and the others in order.
Layout withInnermost(const PerAxis& sizes, size_t axis) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return Layout::packed(sizes, order);
}

/// Chooses the operands' layouts. It adds no call to the enclosing fragment before `run`.
class GeneratedScanLowering {
 public:
  GeneratedScanLowering(const LowerContext& c, const Graph& graph, std::shared_ptr<const ScanCode> code)
      : c_(c), body_(code->body), scan_(std::make_shared<GeneratedScan>()), inputs_(partOf(c.operands(), 1)) {
    scan_->code = std::move(code);
    if (!body_.hasCondition) scan_->steps = c.constant(0)->item<int64_t>();
    for (const ValueId id : body_.leaves) {
      const Value& leaf = graph.value(id);
      inputs_.push_back(leaf.variable ? c.builder().variable(leaf.variable) : c.builder().known(leaf));
    }
    for (size_t i = 0; i < inputs_.size(); ++i) placeInput(i);
    if (body_.hasCondition) {
      scan_->beginsOperand = inputs_.size();
      layouts_.push_back(inputs_.emplace_back(c.operand(0)).layout);
    }
    for (const auto& total : body_.totals) placeTotal(total.terms);
    for (size_t i = 0; i < body_.outputs.size(); ++i) placeOutput(i);
    if (body_.batch > 0) scan_->batched.emplace(body_, items_, scan_->code->backend, c.builder().threads());
  }

  double cycles() const {
    return scan_->code->packed.cycles() + (scan_->batched ? scan_->batched->cycles() : 0) + copyCycles_;
  }

  Arrays run() {
    FragmentBuilder& builder = c_.builder();
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (layouts_[i] != inputs_[i].layout) inputs_[i] = builder.inLayout(inputs_[i], layouts_[i]);
    }
    Arrays outputs;
    for (const ValueId output : c_.node().outputs) {
      outputs.push_back(builder.allocate(c_.graph().type(output).dtype, layouts_[inputs_.size() + outputs.size()]));
    }
    const auto ops = static_cast<double>(std::ranges::count_if(body_.graph.ops(), &jit::ScalarOp::computes));
    builder.emit(
        {.implementation = describe(),
         .launch = std::bind_front(&GeneratedScan::run, scan_),
         .scratchBytes = scan_->scratchBytes(),
         .flops = ops * static_cast<double>(body_.hasCondition ? 1 : scan_->steps) * std::max<double>(body_.batch, 1)},
        inputs_, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = withSizes(outputs[i], c_.resultSizes(i));
    return outputs;
  }

 private:
  static Layout itemOf(const Layout& sequence) { return {partOf(sequence.sizes, 1), partOf(sequence.strides, 1)}; }

  void placeWhole(const Layout& layout) {
    scan_->starts.push_back({.operand = layouts_.size()});
    items_.push_back(layouts_.emplace_back(layout));
  }

  void placeSequence(const Layout& layout, DType dtype) {
    const int64_t stride = layout.strides[0] * static_cast<int64_t>(byteSize(dtype));
    const bool reverse = c_.attr<bool>("reverse");
    scan_->starts.push_back({layouts_.size(), reverse ? (scan_->steps - 1) * stride : 0, reverse ? -stride : stride});
    items_.push_back(itemOf(layouts_.emplace_back(layout)));
  }

  /// The same elements with the batch as an axis of its own, before what is left of `axis`.
  Layout withBatchApart(const Layout& layout, size_t axis) const {
    Sizes sizes = layout.sizes;
    sizes[axis] /= body_.batch;
    sizes.insert(sizes.begin() + axis, body_.batch);
    return layout.reshaped(sizes).value();
  }

  void placeInput(size_t index) {
    const bool isSequence = index >= body_.states && index < body_.firstCapture;
    Layout& given = inputs_[index].layout;
    Layout layout = given;
    if (const std::optional<size_t> batchAxis = body_.inputs[index].batchAxis) {
      const size_t axis = *batchAxis + (isSequence ? 1 : 0);
      layout = given = withBatchApart(given, axis);
      const bool suitsLanes = given.strides[axis] == 0 || given.strides[axis] == 1;
      if (index >= body_.states && !suitsLanes) layout = withInnermost(given.sizes, axis);
    } else if (!(isSequence ? itemOf(given) : given).isRowMajor()) {
      layout = Layout::rowMajor(given.sizes);
    }
    if (!isSequence) return placeWhole(layout);
    placeSequence(layout, inputs_[index].dtype);
    if (layout != given) copyCycles_ += kTransposeCycles * elementCount(items_.back().sizes);
  }

  void placeTotal(const jit::ScalarArray& terms) {
    const auto itemBytes = static_cast<int64_t>(bytesOf(terms.dtype, terms.sizes));
    scan_->starts.push_back({.offset = static_cast<int64_t>(scan_->passedBytes), .perStep = itemBytes});
    scan_->passedBytes += alignUp(BatchedLoop::stepsAtOnce(body_) * itemBytes);
    items_.push_back(terms.layout());
  }

  void placeCondition(const jit::ScalarArray& condition) {
    scan_->starts.push_back({.offset = static_cast<int64_t>(scan_->passedBytes)});
    scan_->passedBytes += kAlignment;
    items_.push_back(condition.layout());
    // The node gives the number of steps in its place.
    layouts_.emplace_back();
  }

  void placeOutput(size_t index) {
    const auto& [scalars, batchAxis] = body_.outputs[index];
    const Layout dense = Layout::rowMajor(c_.resultSizes(index));
    if (index < body_.states) return placeWhole(batchAxis ? withBatchApart(dense, *batchAxis) : dense);
    if (body_.hasCondition) return placeCondition(scalars);
    if (!batchAxis) return placeSequence(dense, scalars.dtype);
    placeSequence(withInnermost(withBatchApart(dense, *batchAxis + 1).sizes, *batchAxis + 1), scalars.dtype);
    // Many readers take it as it lies, as the scan of the gradient does.
    if (!items_.back().isRowMajor()) copyCycles_ += kTransposeCycles / 2 * elementCount(items_.back().sizes);
  }

  Array withSizes(const Array& array, const Sizes& sizes) const {
    if (const std::optional<Layout> view = array.layout.reshaped(sizes)) return array.with(*view);
    return c_.builder().rowMajor(array).with(Layout::rowMajor(sizes));
  }

  std::string describe() const {
    const std::string lanes = scan_->batched ? fmt::format(" along a batch of {}", body_.batch) : "";
    return fmt::format("{} iterations in one loop{}, {}", body_.hasCondition ? "some" : std::to_string(scan_->steps),
                       lanes, jit::describe(scan_->code->backend, scan_->batched ? scan_->batched->threads() : 1));
  }

  const LowerContext& c_;
  const jit::UnrolledBody& body_;
  std::shared_ptr<GeneratedScan> scan_;
  Arrays inputs_;
  /// For each operand of the call.
  std::vector<Layout> layouts_;
  /// For each cursor: the layout of what one step sees.
  std::vector<Layout> items_;
  /// For each step: what it takes to bring sequences into those layouts, and out of them.
  double copyCycles_ = 0;
};

}  // namespace

std::optional<Arrays> lowerGeneratedScan(const LowerContext& c, const Graph& body, double cyclesToBeat) {
  const std::shared_ptr<const ScanCode> code = codeFor(c, body);
  if (!code) return std::nullopt;
  GeneratedScanLowering lowering(c, body, code);
  return lowering.cycles() < cyclesToBeat + code->elementwiseCycles ? std::optional(lowering.run()) : std::nullopt;
}

}  // namespace dodiff
