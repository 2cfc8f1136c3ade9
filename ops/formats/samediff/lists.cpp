// SameDiff's TensorArrays begin empty, whatever size they are given, and grow with each write past their end.

#include "ops/formats/samediff/lists.h"

#include <algorithm>
#include <array>

#include <dodiff/generators.h>

#include "graph/tensor/convert.h"
#include "ops/formats/common/dataflow/lists.h"
#include "ops/formats/common/idioms.h"
#include "ops/support/family.h"

namespace dodiff::nd4j {
namespace {

constexpr lists::Overrun kGrowing = lists::Overrun::grows;

/// Both the handle and the flow are the list.
Variables newList(N n) {
  // The size, twice, the type of the items, and whether to free one that was read.
  n.inputs();
  iArgs(n);
  n.ignore(argumentName("dArgs", 0));
  bArg(n, 0, false);
  const SDVariable list = lists::unwritten(n.constant(Tensor::scalar(int64_t{0})), DType::f32);
  return {list, list};
}

/// An import repeats a constant index as an argument.
const SDVariable& indexOfItem(N n) {
  iArg(n, 0, 0);
  return n[1];
}

/// The one index -1 stands for all that there are along axis 0 of `whole`.
SDVariable indicesOfItems(N n, const SDVariable& whole) {
  const Tensor* known = knownValue(n[1]);
  const bool meansAll = known != nullptr && toVector<int64_t>(*known) == Sizes{-1} && idioms::fixedInteger(n[1]) == -1;
  return meansAll ? range(sizeAt(whole, 0)) : n[1];
}

Variables splitList(N n) {
  n.ignoreInput(0);  // All of its items are replaced.
  return {lists::split(n[1], n[2])};
}

using dataflow::Kind;

constexpr std::array<ListOp, 8> kListOps = {{
    {"create_list", "tensorarrayv3", Kind::newArray, true, 0, "", newList},
    {"read_list", "tensorarrayreadv3", Kind::readItem, false, 1, "gather",
     [](N n) { return Variables{lists::item(n[0], indexOfItem(n))}; }},
    {"gather_list", "tensorarraygatherv3", Kind::other, false, 1, "gather",
     [](N n) { return Variables{lists::items(n[0], indicesOfItems(n, n[0]))}; }},
    // Despite its name, it concatenates.
    {"stack_list", "tensorarrayconcatv3", Kind::other, false, 0, "reshape",
     [](N n) { return lists::concatenated(n[0]); }},
    {"size_list", "tensorarraysizev3", Kind::other, false, 0, "shape",
     [](N n) { return Variables{lists::length(n[0])}; }},
    {"write_list", "tensorarraywritev3", Kind::writeItem, true, 2, "scatter",
     [](N n) { return Variables{lists::withItem(n[0], indexOfItem(n), n[2], kGrowing)}; }},
    {"scatter_list", "tensorarrayscatterv3", Kind::other, true, 2, "scatter",
     [](N n) { return Variables{lists::withItems(n[0], indicesOfItems(n, n[2]), n[2], kGrowing)}; }},
    {"split_list", "tensorarraysplitv3", Kind::other, true, 2, "", splitList},
}};

}  // namespace

const ListOp* findListOp(std::string_view name) {
  const auto* found =
      std::ranges::find_if(kListOps, [&](const ListOp& op) { return op.name == name || op.oldName == name; });
  return found == kListOps.end() ? nullptr : found;
}

void addLists(Translators& table) {
  for (const ListOp& op : kListOps) {
    for (const std::string_view name : {op.name, op.oldName}) table.add(name, op.mainOp, op.translate);
  }
}

}  // namespace dodiff::nd4j
