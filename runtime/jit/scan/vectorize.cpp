#include "runtime/jit/scan/vectorize.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <ranges>

#include "graph/support/lists.h"
#include "runtime/jit/scan/packs.h"

namespace dodiff::jit {
namespace {

/// Writes the program for some packs. Each argument of a pack is shuffled together from the vectors that hold its
/// scalars.
class Vectorizer {
 public:
  Vectorizer(const UnrolledBody& body, Packs packs, Width width, size_t laneCount)
      : body_(body),
        ops_(body.graph.ops()),
        changes_(changingScalars(body)),
        laneCount_(laneCount),
        step_{.carried = packs.states},
        builder_(width, std::vector(packs.states.size(), Access{.bytes = static_cast<uint8_t>(bytesOf(width))})),
        packs_(std::move(packs.states)),
        packOf_(ops_.size(), kNone) {
    for (const BodyArray& input : body.inputs | std::views::drop(body.states)) {
      for (const Piece& piece : piecesOf(input.scalars)) packs_.push_back(piece.scalars);
    }
    firstComputed_ = static_cast<Index>(packs_.size());
    packs_.insert(packs_.end(), packs.ops.begin(), packs.ops.end());
    vectors_.resize(packs_.size());
    for (Index pack = 0; pack < std::ssize(packs_); ++pack) {
      for (const Scalar member : packs_[pack]) packOf_[member] = pack;
    }
  }

  StepProgram run() {
    // Outputs are stored as soon as they are known, so that few vectors are live.
    Index next = firstComputed_;
    const auto computeThrough = [&](Index last) {
      for (; next <= last; ++next) vectorOfPack(next);
    };
    for (const auto& [lastPack, store] : storesByLastPack()) {
      computeThrough(lastPack);
      const auto& [cursor, piece] = store;
      const DType dtype = ops_[piece.scalars[0]].dtype;
      const size_t operand = addOperand(cursor, dtype, piece.first, piece.scalars.size(), Rate::perElement);
      builder_.write(Opcode::store, operand, beforeStore(vectorOf(piece.scalars), dtype));
    }
    computeThrough(static_cast<Index>(packs_.size()) - 1);

    const auto nextOf = [&](Scalar state) {
      return body_.outputs[ops_[state].source].scalars.elements[ops_[state].immediate];
    };
    const auto nextStates = mapped(step_.carried, [&](const Lanes& lanes) { return vectorOf(mapped(lanes, nextOf)); });
    for (size_t i = 0; i < nextStates.size(); ++i) builder_.write(Opcode::store, i, nextStates[i]);
    if (body_.hasCondition) step_.condition = body_.inputs.size() + body_.outputs.size() - 1;
    step_.program = builder_.finish();
    return std::move(step_);
  }

 private:
  /// Adjacent elements that one instruction can move.
  struct Piece {
    size_t first;
    std::vector<Scalar> scalars;
  };

  /// A vector, and a bit for each lane that is wanted from it.
  struct Part {
    Expr vector;
    uint64_t lanes;
  };

  std::vector<Piece> piecesOf(const ScalarArray& array) const {
    const size_t most = byteSize(array.dtype) == bytesOf(builder_.width()) ? laneCount_ : 1;
    std::vector<Piece> pieces;
    for (size_t first = 0; first < array.elements.size(); first += pieces.back().scalars.size()) {
      const size_t count = std::bit_floor(std::min(most, array.elements.size() - first));
      pieces.push_back({first, partOf(array.elements, first, first + count)});
    }
    return pieces;
  }

  /// The pieces of the outputs, with their cursors.
  std::multimap<Index, std::pair<size_t, Piece>> storesByLastPack() const {
    std::multimap<Index, std::pair<size_t, Piece>> stores;
    for (size_t output = body_.states; output < body_.outputs.size(); ++output) {
      if (body_.outputs[output].batchAxis) continue;
      for (const Piece& piece : piecesOf(body_.outputs[output].scalars)) {
        const Index lastPack = std::ranges::max(mapped(piece.scalars, [&](Scalar scalar) { return packOf_[scalar]; }));
        stores.insert({lastPack, {body_.inputs.size() + output, piece}});
      }
    }
    return stores;
  }

  size_t addOperand(size_t cursor, DType dtype, size_t first, size_t count, Rate rate) {
    step_.places.push_back({cursor, static_cast<int64_t>(first * byteSize(dtype)), static_cast<int>(count)});
    return builder_.addOperand({.bytes = static_cast<uint8_t>(byteSize(dtype)), .rate = rate});
  }

  Expr load(Scalar first, size_t count) {
    const ScalarOp& op = ops_[first];
    const Rate rate = changes_[first] ? Rate::perElement : Rate::perBlock;
    return afterLoad(builder_.load(addOperand(op.source, op.dtype, op.immediate, count, rate)), op.dtype);
  }

  bool isInMemory(Scalar scalar) const {
    return packOf_[scalar] >= std::ssize(step_.carried) && packOf_[scalar] < firstComputed_;
  }

  Expr vectorOfPack(Index pack) {
    std::optional<Expr>& vector = vectors_[pack];
    if (vector) return *vector;
    const Lanes& members = packs_[pack];
    if (pack < std::ssize(step_.carried)) return vector.emplace(builder_.load(pack));
    if (pack < firstComputed_) return vector.emplace(load(members[0], members.size()));
    const ScalarOp& op = ops_[members[0]];
    std::vector<Expr> args;
    for (size_t i = 0; i < op.args.size() && op.args.at(i) != kNone; ++i) {
      args.push_back(vectorOf(mapped(members, [&](Scalar member) { return ops_[member].args.at(i); })));
    }
    return vector.emplace(body_.graph.emit(op, std::move(args), builder_));
  }

  Expr vectorOf(const std::vector<Scalar>& scalars) {
    const Lanes lanes = lanesOf(scalars);
    if (const auto known = assembled_.find(lanes); known != assembled_.end()) return known->second;
    return assembled_.emplace(lanes, assemble(lanes)).first->second;
  }

  Expr assemble(const Lanes& lanes) {
    if (lanes.size() == 1 && packOf_[lanes[0]] == kNone) return body_.graph.emit(ops_[lanes[0]], {}, builder_);
    if (lanes.size() == 1 && isInMemory(lanes[0])) return load(lanes[0], 1);

    // By pack, or by a negative number for a constant: the scalars that are wanted from it, in their lanes.
    std::map<Index, std::vector<Scalar>> sources;
    for (size_t lane = 0; lane < laneCount_; ++lane) {
      const Scalar scalar = lanes[lane % lanes.size()];
      const Index source = packOf_[scalar] == kNone ? ~scalar : packOf_[scalar];
      sources.try_emplace(source, laneCount_, kNone).first->second[lane] = scalar;
    }
    // What does not change is blended first, and so before the loop.
    std::deque<Part> fixed;
    std::deque<Part> changing;
    for (const auto& [source, wanted] : sources) {
      (changes_[std::ranges::max(wanted)] ? changing : fixed).push_back(partFrom(source, wanted));
    }
    if (!fixed.empty()) changing.push_front(blended(std::move(fixed)));
    return blended(std::move(changing)).vector;
  }

  Part partFrom(Index source, const std::vector<Scalar>& wanted) {
    uint64_t mask = 0;
    for (size_t lane = 0; lane < laneCount_; ++lane) mask |= uint64_t{wanted[lane] != kNone} << lane;
    const Lanes distinct = lanesOf(wanted);
    if (source < 0 || (distinct.size() == 1 && isInMemory(distinct[0]))) return {vectorOf(distinct), mask};

    const Lanes& members = packs_[source];
    uint64_t indices = 0;
    bool moves = false;
    for (size_t lane = 0; lane < laneCount_; ++lane) {
      // The nearest lane that holds it, since a shuffle within 128 bits is quicker.
      size_t distance = 0;
      while (wanted[lane] != kNone && members[(lane ^ distance) % members.size()] != wanted[lane]) ++distance;
      indices |= (lane ^ distance) << (kLaneIndexBits * lane);
      moves = moves || distance > 0;
    }
    const Expr vector = vectorOfPack(source);
    return {moves ? emit(Opcode::permute, {vector}, indices) : vector, mask};
  }

  /// In a balanced tree.
  static Part blended(std::deque<Part> parts) {
    for (; parts.size() > 1; parts.erase(parts.begin(), parts.begin() + 2)) {
      const Expr both = emit(Opcode::blend, {parts[0].vector, parts[1].vector}, parts[1].lanes);
      parts.push_back({both, parts[0].lanes | parts[1].lanes});
    }
    return parts[0];
  }

  const UnrolledBody& body_;
  const std::vector<ScalarOp>& ops_;
  std::vector<bool> changes_;
  size_t laneCount_;
  StepProgram step_;
  ProgramBuilder builder_;
  /// Those of the states, then the pieces of the other inputs, then those that are computed.
  std::vector<Lanes> packs_;
  Index firstComputed_ = 0;
  /// For each scalar. Constants have none.
  std::vector<Index> packOf_;
  std::vector<std::optional<Expr>> vectors_;
  std::map<Lanes, Expr> assembled_;
};

std::vector<Scalar> rootsWithoutBatchAxis(const UnrolledBody& body) {
  std::vector<Scalar> roots;
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    // A state reaches what replaces it.
    const auto& [scalars, batchAxis] = i < body.states ? body.inputs[i] : body.outputs[i];
    if (!batchAxis) roots.insert(roots.end(), scalars.elements.begin(), scalars.elements.end());
  }
  return roots;
}

}  // namespace

StepProgram vectorize(const UnrolledBody& body, Backend backend) {
  const std::vector<bool> isLive = body.reachedFrom(rootsWithoutBatchAxis(body));
  const Width width = body.widthOf(isLive);
  const size_t laneCount = vectorBytesOf(backend) / bytesOf(width);
  std::vector<Packs> tried;
  std::optional<StepProgram> best;
  for (const Packing packing : {Packing::flat, Packing::rows, Packing::stateAxis, Packing::none}) {
    Packs packs = choosePacks(body, isLive, packing, laneCount);
    // Packs that outnumber the best program's instructions by far are not worth the time to try them.
    const bool isHopeless = best && packs.ops.size() > 4 * best->program.code.size();
    if (isHopeless || std::ranges::count(tried, packs) > 0) continue;
    StepProgram step = Vectorizer(body, tried.emplace_back(std::move(packs)), width, laneCount).run();
    if (!best || cyclesOf(step) < cyclesOf(*best)) best = std::move(step);
  }
  return std::move(*best);
}

}  // namespace dodiff::jit
