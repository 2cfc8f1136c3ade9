#include "passes/simplify/channel_groups.h"

#include <algorithm>
#include <array>
#include <set>

#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "ops/nn/convolution.h"
#include "ops/nn/pooling.h"
#include "ops/support/known_ops.h"
#include "ops/support/sizes.h"
#include "passes/rewrite/rewrite.h"
#include "passes/simplify/simplify.h"

namespace dodiff {
namespace {

bool givesChannelsLast(const Node& node) {
  const std::array ops = {&kConv, &kDeconv, &kMaxPool, &kMaxPoolBackward, &kAvgPool, &kAvgPoolBackward};
  return std::ranges::count(ops, node.op) > 0;
}

/// Whether the image comes from such a node, through ops that keep the order of axes in memory.
bool hasChannelsLast(const Graph& graph, ValueId image) {
  constexpr size_t kMostVisits = 64;
  const size_t rank = graph.type(image).shape->size();
  std::set<ValueId> seen = {image};
  ValueIds open = {image};
  for (size_t next = 0; next < std::min(open.size(), kMostVisits); ++next) {
    const Node& node = graph.producer(open[next]);
    if (givesChannelsLast(node)) return true;
    if (!node.op->traits.elementwise && !node.is(kConcat) && !node.is(kSlice)) continue;
    for (const ValueId input : node.inputs) {
      if (graph.type(input).shape->size() == rank && seen.insert(input).second) open.push_back(input);
    }
  }
  return false;
}

/// An image [batch, channels, positions...] that has been reshaped to [batch, groups, ...].
struct GroupedImage {
  static std::optional<GroupedImage> of(const Site& site, size_t input) {
    SDVariable image;
    if (!site.operandMatches(input, m::op(kReshape, &image))) return std::nullopt;
    const Shape whole = image.getShape();
    const Shape grouped = site.arg(input).getShape();
    if (whole.size() < 3 || grouped.size() < 3 || whole[0] != grouped[0]) return std::nullopt;
    // With one position, the channels are last in groups too. `simplify` would undo the sum over it, without end.
    if (elementCount(std::span(whole).subspan(2)) == 1) return std::nullopt;
    if (!whole[1].isNumber() || !grouped[1].isNumber()) return std::nullopt;
    const int64_t channels = whole[1].number();
    const int64_t groups = grouped[1].number();
    if (groups == 0 || groups >= channels || channels % groups != 0) return std::nullopt;
    if (!hasChannelsLast(site.graph(), site.graph().idOf(image))) return std::nullopt;
    return GroupedImage{image, grouped, channels / groups};
  }

  /// The first of the grouped axes along which the position changes. Before it may come one for a group's channels.
  size_t firstAxisOfPositions() const { return grouped[2] == channelsInGroup ? 3 : 2; }

  /// An operand of an elementwise op on the groups, for the same op on the image. An empty handle if that would take a
  /// copy of the image's size.
  SDVariable linedUp(const SDVariable& operand) const {
    Shape sizes = operand.getShape();
    if (sizes == grouped) return reshape(operand, image.getShape());
    if (elementCount(sizes) == 1) return reshape(operand, Sizes{});
    sizes.insert(sizes.begin(), grouped.size() - sizes.size(), 1);
    if (elementCount(std::span(sizes).subspan(firstAxisOfPositions())) != 1) return {};
    Shape perChannel(image.rank(), 1);
    perChannel[0] = sizes[0];
    perChannel[1] = image.getShape()[1];
    const SDVariable perGroup = reshape(operand, Shape(sizes.begin(), sizes.begin() + 3));
    return reshape(broadcastTo(perGroup, Shape{sizes[0], grouped[1], channelsInGroup}), perChannel);
  }

  SDVariable image;
  Shape grouped;
  int64_t channelsInGroup;
};

/// f(reshape(image), statistics) -> reshape(f(image, statistics for each channel)).
Variables computeOnImage(const Site& site) {
  for (size_t i = 0; site.op().traits.elementwise && i < site.inputCount(); ++i) {
    const std::optional<GroupedImage> groups = GroupedImage::of(site, i);
    if (!groups || site.result().type.shape != groups->grouped) continue;
    Variables operands;
    for (size_t other = 0; other < site.inputCount(); ++other) {
      operands.push_back(other == i ? groups->image : groups->linedUp(site.arg(other)));
      if (!operands.back()) return {};
    }
    return {reshape(site.rebuild(operands)[0], groups->grouped)};
  }
  return {};
}

/// sum(reshape(image), axes) -> sum(reshape(sum(image, positions)), axes), if the axes cover all positions.
Variables sumChannelsFirst(const Site& site) {
  if (!site.is(kSum) || site.inputCount() < 2 || knownValue(site.arg(1)) == nullptr) return {};
  const std::optional<GroupedImage> groups = GroupedImage::of(site, 0);
  if (!groups) return {};
  Shape sizes = groups->grouped;
  const std::vector<bool> reduced = axisMask(toVector<int64_t>(*knownValue(site.arg(1))), sizes.size());
  for (size_t axis = groups->firstAxisOfPositions(); axis < sizes.size(); ++axis) {
    if (!reduced[axis]) return {};
    sizes[axis] = 1;
  }
  sizes[2] = groups->channelsInGroup;
  return site.rebuild({reshape(sum(groups->image, axisRange(2, groups->image.rank())), sizes), site.arg(1)});
}

}  // namespace

void ungroupChannels(Graph& graph) {
  static const std::array<Rule, 2> rules = {computeOnImage, sumChannelsFirst};
  if (std::ranges::none_of(graph.nodes(), givesChannelsLast)) return;
  while (rewrite(graph, rules)) simplify(graph);
}

}  // namespace dodiff
