#include <dodiff/int_list.h>

#include "graph/support/special_members.h"

namespace dodiff {

IntList::IntList() = default;
IntList::IntList(std::initializer_list<Dim> items) : content_(Shape(items)) {}
IntList::IntList(Shape items) : content_(std::move(items)) {}
IntList::IntList(const Sizes& items) : content_(Shape(items.begin(), items.end())) {}
IntList::IntList(SDVariable items) : content_(std::move(items)) {}
DODIFF_DEFINE_SPECIAL_MEMBERS(IntList);

}  // namespace dodiff
