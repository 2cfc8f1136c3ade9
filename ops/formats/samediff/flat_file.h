#pragma once

// Access to the tables of a SameDiff file, any of whose fields may be absent.

#include <span>
#include <string>
#include <vector>

#include <dodiff/tensor.h>

#include "proto/samediff_graph_generated.h"

namespace dodiff::nd4j {

/// Throws unless all that the schema reaches lies within the bytes, and the nodes name their ops.
const flat::Graph& verifiedGraph(std::span<const std::byte> bytes);

inline std::string textOf(const flatbuffers::String* text) { return text != nullptr ? text->str() : ""; }

template <class Item, class Stored>
std::vector<Item> itemsOf(const flatbuffers::Vector<Stored>* list) {
  std::vector<Item> items;
  // The verifier aligns a vector for its length only, so wider items are copied byte by byte.
  for (size_t i = 0; list != nullptr && i < list->size(); ++i) {
    Stored item{};
    std::memcpy(&item, list->Data() + (i * sizeof(Stored)), sizeof(Stored));
    items.push_back(static_cast<Item>(flatbuffers::EndianScalar(item)));
  }
  return items;
}

template <class Table>
std::vector<const Table*> tablesOf(const flatbuffers::Vector<flatbuffers::Offset<Table>>* list) {
  return list != nullptr ? std::vector<const Table*>(list->begin(), list->end()) : std::vector<const Table*>();
}

bool isStringType(int64_t number);
/// The element type that SameDiff numbers so. Throws for one that dodiff lacks.
DType elementType(int64_t number);

/// Copies arrays out of one file, into row-major order and this machine's byte order.
class ArrayReader {
 public:
  Tensor read(const flat::Array& array);

 private:
  /// Many tables can point to the same bytes.
  uint64_t bytesRead_ = 0;
};

}  // namespace dodiff::nd4j
