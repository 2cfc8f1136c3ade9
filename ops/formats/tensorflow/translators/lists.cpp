// TensorLists and TensorArrays. An op on a TensorArray gets the list in place of the handle, and no flow.

#include "ops/formats/common/dataflow/lists.h"

#include <algorithm>

#include <dodiff/generators.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"

namespace dodiff::tensorflow {
namespace {

using lists::Overrun;

Overrun overrunOf(N n) { return lists::overrunIf(n.flag(kGrows)); }

/// `itemSizes` may be an empty handle, and may have -1 for an unknown size or rank.
SDVariable reserved(const SDVariable& count, const SDVariable& itemSizes, DType dtype) {
  const Tensor* known = itemSizes ? knownValue(itemSizes) : nullptr;
  const bool isDefinite =
      known != nullptr && std::ranges::all_of(toVector<int64_t>(*known), [](int64_t size) { return size >= 0; });
  return isDefinite ? lists::zeros(count, itemSizes, dtype) : lists::unwritten(count, dtype);
}

SDVariable declaredItemSizes(N n) {
  return n.has("element_shape") ? n.constant(toTensor(n.attr<Sizes>("element_shape"))) : SDVariable();
}

DType itemType(N n) { return typeIn(n, "element_dtype", DType::f32); }
SDVariable noItems(N n) { return n.constant(Tensor::scalar(int64_t{0})); }

/// Input 0. Items that were never written are zeros, of the shape in that input.
SDVariable readableList(N n, size_t itemSizes) {
  const SDVariable& sizes = n[itemSizes];
  return lists::isUnwritten(n[0]) ? lists::zeros(lists::length(n[0]), sizes, n[0].dataType()) : n[0];
}

/// The same for an op that may have the shape as an attribute.
SDVariable readableArray(N n) {
  return lists::isUnwritten(n[0]) ? reserved(lists::length(n[0]), declaredItemSizes(n), n[0].dataType()) : n[0];
}

SDVariable listLength(N n) { return castTo(lists::length(n[0]), DType::i32); }

SDVariable setItem(N n) {
  n.ignore("resize_if_index_out_of_bounds");  // It is `kGrows`.
  return lists::withItem(n[0], n[1], n[2], overrunOf(n));
}

SDVariable pushBack(N n) { return concat({lists::shapedLike(n[0], expandDims(n[1], {0})), expandDims(n[1], {0})}, 0); }

Variables popBack(N n) {
  const SDVariable list = readableList(n, 1);
  const SDVariable last = lists::length(list) - 1;
  return {lists::resized(list, last), lists::item(list, last)};
}

SDVariable scatteredList(N n) {
  n.ignoreInput(2);  // The shape of the items, which the tensor tells.
  const SDVariable count = n.hasInput(3) ? maximum(n[3], 0) : noItems(n);
  return lists::withItems(lists::unwritten(count, n[0].dataType()), n[1], n[0], Overrun::grows);
}

void addTensorLists(Translators& table) {
  table.add("TensorListReserve", "", [](N n) { return reserved(n[1], n[0], itemType(n)); });
  table.add("EmptyTensorList", "", [](N n) {
    n.ignoreInput(1);  // The most items that it may get.
    return reserved(noItems(n), n[0], itemType(n));
  });
  table.add("TensorListFromTensor", "", [](N n) {
    n.ignoreInput(1);  // The shape of the items, which the tensor tells.
    return n[0];
  });
  table.add("TensorListSplit", "", [](N n) {
    n.ignoreInput(1);
    return lists::split(n[0], n[2]);
  });
  for (const char* name : {"TensorListScatter", "TensorListScatterV2"}) table.add(name, "scatter", scatteredList);
  table.add("TensorListScatterIntoExistingList", "scatter",
            [](N n) { return lists::withItems(n[0], n[2], n[1], Overrun::grows); });
  table.add("TensorListSetItem", "scatter", setItem);
  table.add("TensorListPushBack", "concat", pushBack);
  table.add("TensorListPopBack", "", popBack);
  table.add("TensorListResize", "pad", [](N n) { return lists::resized(n[0], n[1]); });
  table.add("TensorListStack", "", [](N n) { return readableList(n, 1); });
  table.add("TensorListGetItem", "gather", [](N n) { return lists::item(readableList(n, 2), n[1]); });
  table.add("TensorListGather", "gather", [](N n) { return lists::items(readableList(n, 2), n[1]); });
  table.add("TensorListConcat", "reshape", [](N n) { return lists::concatenated(readableArray(n)); });
  table.add("TensorListConcatV2", "reshape", [](N n) {
    n.ignoreInput(2);  // The first sizes of items that were never written.
    return lists::concatenated(readableList(n, 1));
  });
  table.add("TensorListLength", "shape", listLength);
  table.add("TensorListElementShape", "shape", [](N n) {
    const DType dtype = typeIn(n, "shape_type", DType::i32);
    return lists::isUnwritten(n[0]) ? toVariable(-1, n[0], dtype) : castTo(sizesOf(n[0], 1), dtype);
  });
}

/// Both the handle and the flow are the list.
Variables newArray(N n) {
  for (const std::string_view hint :
       {"clear_after_read", "identical_element_shapes", "tensor_array_name", "dynamic_size"}) {
    n.ignore(hint);
  }
  const SDVariable list = reserved(n[0], declaredItemSizes(n), typeIn(n, "dtype", DType::f32));
  return {list, list};
}

void addTensorArrays(Translators& table) {
  for (const std::string version : {"", "V2", "V3"}) {
    table.add("TensorArray" + version, "", newArray);
    table.add("TensorArrayRead" + version, "gather", [](N n) { return lists::item(n[0], n[1]); });
    table.add("TensorArrayGather" + version, "gather", [](N n) { return lists::items(readableArray(n), n[1]); });
    table.add("TensorArrayConcat" + version, "reshape", [](N n) { return lists::concatenated(n[0]); });
    table.add("TensorArraySize" + version, "shape", listLength);
    table.add("TensorArrayWrite" + version, "scatter", setItem);
    table.add("TensorArrayScatter" + version, "scatter",
              [](N n) { return lists::withItems(n[0], n[1], n[2], overrunOf(n)); });
    table.add("TensorArraySplit" + version, "", [](N n) {
      n.ignoreInput(0);  // All of its items are replaced.
      return lists::split(n[1], n[2]);
    });
  }
  table.add("TensorArrayPack", "", readableArray);
  table.add("TensorArrayUnpack", "scatter",
            [](N n) { return lists::withItems(n[0], range(sizeAt(n[1], 0)), n[1], overrunOf(n)); });
}

}  // namespace

void addLists(Translators& table) {
  addTensorLists(table);
  addTensorArrays(table);
}

}  // namespace dodiff::tensorflow
