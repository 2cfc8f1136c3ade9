// Ops that read and write the diagonals of matrices. Diagonal d is where the column less the row is d.

#include <algorithm>

#include <dodiff/indexing.h>
#include <dodiff/linalg.h>

#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

/// Whether the shorter diagonals above and below the main one lie at the start of their rows, or at the end.
struct Alignment {
  bool isAboveLeft;
  bool isBelowLeft;
};

Alignment alignedLeft(N /*node*/) { return {true, true}; }

Alignment alignedAsGiven(N n) {
  return n.choice<Alignment>("align", {{"RIGHT_LEFT", {false, true}},
                                       {"LEFT_RIGHT", {true, false}},
                                       {"LEFT_LEFT", {true, true}},
                                       {"RIGHT_RIGHT", {false, false}}});
}

/// The diagonals from `lowest` to `highest`. Packed, they are the rows of a matrix from the highest down, or one
/// vector.
struct Band {
  static Band of(V numbers) {
    const Sizes ends = idioms::fixedIntegers(numbers);
    if (ends.empty() || ends.size() > 2 || ends[0] > ends.back() || ends[0] < INT32_MIN || ends.back() > INT32_MAX) {
      fail("{} is neither one diagonal nor the lowest and the highest of some", toString(ends));
    }
    return {ends[0], ends.back()};
  }

  int64_t count() const { return highest - lowest + 1; }
  /// How many rows lie above the longest diagonal, and how many columns before it.
  int64_t rowsAbove() const { return std::max<int64_t>(-highest, 0); }
  int64_t columnsBefore() const { return std::max<int64_t>(lowest, 0); }
  SDVariable batchOf(V packed) const { return sizesOf(packed, 0, count() == 1 ? -1 : -2); }

  int64_t lowest;
  int64_t highest;
};

/// Converts between a band of the matrices x and its packed form.
class BandPacking {
 public:
  BandPacking(V x, Band band, Alignment alignment)
      : x_(x),
        band_(band),
        alignment_(alignment),
        rows_(sizeAt(x, -2)),
        columns_(sizeAt(x, -1)),
        longest_(minimum(rows_ - band.rowsAbove(), columns_ - band.columnsBefore())) {}

  SDVariable read(V padding) const {
    const SDVariable d = band_.highest - expandDims(iota(integerBeside(x_, band_.count())), {1});
    const SDVariable steps = iota(longest_) - startOf(d);
    const SDVariable isInside = (steps >= 0) & (steps < lengthOfDiagonal(d));
    const SDVariable places = ((steps + maximum(-d, 0)) * columns_) + steps + maximum(d, 0);
    const SDVariable elements = reshape(x_, joinSizes({sizesOf(x_, 0, -2), rows_ * columns_}));
    const SDVariable packed = where(isInside, gather(elements, where(isInside, places, 0), -1), padding);
    return band_.count() == 1 ? squeeze(packed, {-2}) : packed;
  }

  SDVariable written(V packed) const {
    const SDVariable d = diagonalNumbers(x_);
    const SDVariable isInside = (d >= band_.lowest) & (d <= band_.highest);
    const SDVariable places = ((band_.highest - d) * longest_) + startOf(d) + iota(columns_) - maximum(d, 0);
    const SDVariable checked =
        requireSize(packed, -1, joinSizes({longest_}), "the longest diagonal and its values must be equally long");
    const SDVariable elements = reshape(checked, joinSizes({sizesOf(x_, 0, -2), longest_ * band_.count()}));
    return where(isInside, gather(elements, where(isInside, places, 0), -1), x_);
  }

 private:
  SDVariable lengthOfDiagonal(V d) const { return minimum(rows_ + minimum(d, 0), columns_ - maximum(d, 0)); }

  /// Where each diagonal starts in its packed row.
  SDVariable startOf(V d) const {
    const auto start = [&](bool isLeft) { return isLeft ? zerosLike(d) : longest_ - lengthOfDiagonal(d); };
    return where(d >= 0, start(alignment_.isAboveLeft), start(alignment_.isBelowLeft));
  }

  SDVariable x_;
  Band band_;
  Alignment alignment_;
  SDVariable rows_;
  SDVariable columns_;
  SDVariable longest_;
};

/// A size of -1 is the least that holds the band. If both are, the matrix is square.
SDVariable matrixOfBand(N n, Alignment alignment) {
  const Band band = Band::of(n[1]);
  const SDVariable rows = integerBeside(n[0], asSizes(n[2]));
  const SDVariable columns = integerBeside(n[0], asSizes(n[3]));
  const auto resolved = [&](V given, int64_t margin) {
    const SDVariable ofSquare = scalarLike(given, std::max(band.rowsAbove(), band.columnsBefore()));
    const SDVariable least = sizeAt(n[0], -1) + where((rows == -1) & (columns == -1), ofSquare, margin);
    // Unlike `where`, arithmetic keeps what is known of symbolic sizes.
    return given + (castTo(given == -1, DType::i64) * (least + 1));
  };
  const SDVariable sizes =
      joinSizes({band.batchOf(n[0]), resolved(rows, band.rowsAbove()), resolved(columns, band.columnsBefore())});
  return BandPacking(broadcastTo(n[4], sizes), band, alignment).written(n[0]);
}

void addBands(Translators& table, const std::string& version, Alignment (*alignmentOf)(N)) {
  table.add("MatrixDiag" + version, "", [=](N n) { return matrixOfBand(n, alignmentOf(n)); });
  table.add("MatrixDiagPart" + version, "",
            [=](N n) { return BandPacking(n[0], Band::of(n[1]), alignmentOf(n)).read(n[2]); });
  table.add("MatrixSetDiag" + version, "",
            [=](N n) { return BandPacking(n[0], Band::of(n[2]), alignmentOf(n)).written(n[1]); });
}

/// For x of the shape [sizes..., sizes...]: the elements whose two positions are equal.
SDVariable diagonalOfTensor(N n) {
  const int64_t half = n[0].rank() / 2;
  const SDVariable sizes = sizesOf(n[0], 0, half);
  const SDVariable count = productOf(sizes, half);
  const SDVariable checked = broadcastTo(n[0], joinSizes({sizes, sizes}));
  return reshape(linalg::diagPart(reshape(checked, joinSizes({count, count}))), sizes);
}

/// A negative number of diagonals keeps all.
SDVariable bandPart(N n) {
  const SDVariable d = diagonalNumbers(n[0]);
  const SDVariable below = integerBeside(d, n[1]);
  const SDVariable above = integerBeside(d, n[2]);
  return where(((below < 0) | (-d <= below)) & ((above < 0) | (d <= above)), n[0], 0);
}

}  // namespace

void addDiagonals(Translators& table) {
  table.add("Diag", "",
            [](N n) { return reshape(linalg::diag(flattened(n[0])), joinSizes({shape(n[0]), shape(n[0])})); });
  table.add("DiagPart", "", diagonalOfTensor);
  table.add("MatrixDiag", "", linalg::diag);
  table.add("MatrixDiagPart", "", linalg::diagPart);
  table.add("MatrixSetDiag", "", [](N n) { return linalg::setDiag(n[0], n[1]); });
  addBands(table, "V2", alignedLeft);
  addBands(table, "V3", alignedAsGiven);
  table.add("MatrixBandPart", "", bandPart);
}

}  // namespace dodiff::tensorflow
