// Ops on the bits of elements.

#include <climits>

#include <dodiff/bitwise.h>

#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

int64_t bitsIn(DType dtype) { return static_cast<int64_t>(byteSize(dtype)) * CHAR_BIT; }

DType unsignedLike(DType dtype) { return parseDType(fmt::format("u{}", bitsIn(dtype))); }

SDVariable bitsOf(V x) { return bitwise::bitCast(x, unsignedLike(x.dataType())); }

/// Where the fields of that width start in an element of `words`, from the lowest on.
SDVariable fieldStarts(V words, int64_t width) {
  return castTo(iota(integerBeside(words, bitsIn(words.dataType()) / width)) * width, words.dataType());
}

/// A new last axis with x shifted down by 0, `width`, 2 * `width` bits and so on.
SDVariable fieldsOf(V x, int64_t width) {
  const SDVariable words = bitsOf(x);
  return bitwise::rightShift(expandDims(words, {-1}), fieldStarts(words, width));
}

/// Between types of different widths, a last axis holds the narrow elements of each wide one, in little-endian order.
SDVariable reinterpreted(N n) {
  const DType dtype = typeIn(n, "type", n[0].dataType());
  const int64_t from = bitsIn(n[0].dataType());
  const int64_t to = bitsIn(dtype);
  if (from == to) return bitwise::bitCast(n[0], dtype);
  if (from > to) return bitwise::bitCast(castTo(fieldsOf(n[0], to), unsignedLike(dtype)), dtype);
  const SDVariable fields = requireSize(castTo(bitsOf(n[0]), unsignedLike(dtype)), -1, toVariable({to / from}, n[0]),
                                        "the parts of one result and the last axis must be equally many");
  return bitwise::bitCast(sum(bitwise::leftShift(fields, fieldStarts(fields, from)), {-1}), dtype);
}

/// The count is clamped, so one bit always stays.
Translator shifting(SDVariable (*shift)(const Operand&, const Operand&)) {
  return [shift](N n) { return shift(n[0], clipByValue(n[1], 0, bitsIn(n[0].dataType()) - 1)); };
}

}  // namespace

void addBits(Translators& table) {
  table.add("Invert", "bit_xor", bitwise::bitNot);
  table.add("BitwiseAnd", "bit_and", bitwise::bitAnd);
  table.add("BitwiseOr", "bit_or", bitwise::bitOr);
  table.add("BitwiseXor", "bit_xor", bitwise::bitXor);
  table.add("LeftShift", "left_shift", shifting(bitwise::leftShift));
  table.add("RightShift", "right_shift", shifting(bitwise::rightShift));
  table.add("PopulationCount", "",
            [](N n) { return castTo(sum(bitwise::bitAnd(fieldsOf(n[0], 1), 1), {-1}), DType::u8); });
  table.add("Bitcast", "bit_cast", reinterpreted);
}

}  // namespace dodiff::tensorflow
