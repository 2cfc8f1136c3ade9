#pragma once

// The families of TensorFlow's ops, one for each file, and what they share.

#include "ops/formats/common/steps.h"
#include "ops/formats/common/translators.h"

namespace dodiff::tensorflow {

using N = const ForeignNode&;
using V = const SDVariable&;

/// The attribute that is set for an op whose list grows with a write past its end.
inline constexpr std::string_view kGrows = "whether its list grows";

/// All of the following.
void addFamilies(Translators& table);

void addBits(Translators& table);
void addDetection(Translators& table);
void addDiagonals(Translators& table);
void addImages(Translators& table);
void addIndexing(Translators& table);
void addLayers(Translators& table);
void addLinalg(Translators& table);
void addLists(Translators& table);
void addMath(Translators& table);
void addOrdering(Translators& table);
void addQuantization(Translators& table);
void addRandom(Translators& table);
void addRecurrent(Translators& table);
void addSegments(Translators& table);
void addSparse(Translators& table);
void addTensors(Translators& table);

/// The element type in that attribute.
DType typeIn(N n, std::string_view name, DType fallback);
/// x, for an op that takes only this rank. If its own is not known, running throws for any other.
SDVariable withRank(V x, int64_t rank);
/// An attribute that tells how many results the node has. Throws if it passes the limit on nodes.
int64_t countOfParts(N n, std::string_view name);
/// The i64 indices or sizes in the type in that attribute, by default i32.
SDVariable narrowed(N n, std::string_view name, V indices);
/// The largest finite number of a floating-point type.
double largestOf(DType dtype);
/// x, with a lowest number in place of -infinity: what TensorFlow starts a maximum from. The node's "T" has the type.
SDVariable atLeastLowest(N n, V x);
/// The node's StridedSlice, from inputs 1 to 3 and its masks, applied to x.
SDVariable sliceWithMasks(N n, V x);
/// x, mirrored at its edges in the node's "mode". `pairs` has the amounts before and after each axis.
SDVariable mirrorPadded(N n, V x, V pairs);

SDVariable withoutGradient(V x);
/// `value`, with the gradient that `surrogate` would have in its place.
SDVariable withGradientOf(V value, V surrogate);

}  // namespace dodiff::tensorflow
