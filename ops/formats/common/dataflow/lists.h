#pragma once

// A TensorList or TensorArray is one tensor, with its items along axis 0. Items that were never written are zeros.
// Items that differ in their first size are padded. Only this file's functions see the padding: for any other reader,
// such as a branch or loop that passes the list on, running throws.

#include "graph/op_def.h"

namespace dodiff::lists {

/// What a write past the end does.
enum class Overrun : uint8_t { fails, grows };

inline Overrun overrunIf(bool grows) { return grows ? Overrun::grows : Overrun::fails; }

SDVariable zeros(const SDVariable& count, const SDVariable& itemSizes, DType dtype);
/// A list whose items get their type and shape from the first write.
SDVariable unwritten(const SDVariable& count, DType dtype);
bool isUnwritten(const SDVariable& list);
/// If the list is unwritten, zeros like the items of the other. Only the sizes of that are used.
SDVariable shapedLike(const SDVariable& list, const SDVariable& other);
/// Whether its items may differ in their first size.
bool isRagged(const SDVariable& list);

/// As i64. Running throws if it is negative.
SDVariable asIndex(const SDVariable& index);
/// As i64.
SDVariable length(const SDVariable& list);
/// Cut off, or filled up with zeros.
SDVariable resized(const SDVariable& list, const SDVariable& count);

// These throw for an unwritten list.
SDVariable item(const SDVariable& list, const SDVariable& index);
SDVariable items(const SDVariable& list, const SDVariable& indices);
/// The items joined along their first axis, and the size of each along it.
Variables concatenated(const SDVariable& list);

SDVariable withItem(const SDVariable& list, const SDVariable& index, const SDVariable& item, Overrun overrun);
/// The list with the items along axis 0 of `items` at `indices`.
SDVariable withItems(const SDVariable& list, const SDVariable& indices, const SDVariable& items, Overrun overrun);
/// The inverse of `concatenated`.
SDVariable split(const SDVariable& values, const SDVariable& lengths);

}  // namespace dodiff::lists
