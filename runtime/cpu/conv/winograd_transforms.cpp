#include "runtime/cpu/conv/winograd_transforms.h"

#include "graph/support/compiled_targets.h"
#include "runtime/cpu/simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector mulAdd(float factor, Vector x, Vector y) { return hn::MulAdd(splat(factor), x, y); }

/// F(2, 3) along one axis, at the points 0, ±1 and infinity.
struct F2x2 {
  static constexpr int kStep = 2;

  static HWY_INLINE Vectors<4> lineOfImage(const Vectors<4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  }

  static HWY_INLINE Vectors<4> lineOfFilter(const Vectors<3>& g) {
    const Vector even = splat(0.5F) * (g[0] + g[2]);
    return {g[0], mulAdd(0.5F, g[1], even), mulAdd(-0.5F, g[1], even), g[2]};
  }

  static HWY_INLINE Vectors<2> resultsOfLine(const Vectors<4>& m) {
    return {m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]};
  }
};

/// F(4, 3) along one axis, at the points 0, ±p, ±q and infinity.
struct F4x4 {
  static constexpr int kStep = 4;

  // These two round less than the customary 1 and 2.
  static constexpr float kP = 0.625F;
  static constexpr float kQ = 1.5F;
  static constexpr float kP2 = kP * kP;
  static constexpr float kQ2 = kQ * kQ;
  // The denominators of Lagrange's polynomials for 0, ±p and ±q.
  static constexpr float kAtZero = 1 / (kP2 * kQ2);
  static constexpr float kAtP = 1 / (2 * kP2 * (kP2 - kQ2));
  static constexpr float kAtQ = 1 / (2 * kQ2 * (kQ2 - kP2));

  static HWY_INLINE Vectors<6> lineOfImage(const Vectors<6>& d) {
    const Vector evenP = mulAdd(-kQ2, d[2], d[4]);
    const Vector oddP = mulAdd(-kQ2, d[1], d[3]);
    const Vector evenQ = mulAdd(-kP2, d[2], d[4]);
    const Vector oddQ = mulAdd(-kP2, d[1], d[3]);
    return {mulAdd(-kP2, mulAdd(-kQ2, d[0], d[2]), evenP),
            mulAdd(kP, oddP, evenP),
            mulAdd(-kP, oddP, evenP),
            mulAdd(kQ, oddQ, evenQ),
            mulAdd(-kQ, oddQ, evenQ),
            mulAdd(-kP2, oddP, mulAdd(-kQ2, d[3], d[5]))};
  }

  static HWY_INLINE Vectors<6> lineOfFilter(const Vectors<3>& g) {
    const Vector evenP = splat(kAtP) * mulAdd(kP2, g[2], g[0]);
    const Vector evenQ = splat(kAtQ) * mulAdd(kQ2, g[2], g[0]);
    return {splat(kAtZero) * g[0],          mulAdd(kAtP * kP, g[1], evenP),  mulAdd(-kAtP * kP, g[1], evenP),
            mulAdd(kAtQ * kQ, g[1], evenQ), mulAdd(-kAtQ * kQ, g[1], evenQ), g[2]};
  }

  static HWY_INLINE Vectors<6> lineOfResults(const Vectors<4>& y) {
    const Vector evenP = mulAdd(kP2, y[2], y[0]);
    const Vector oddP = mulAdd(kP2, y[3], y[1]);
    const Vector evenQ = mulAdd(kQ2, y[2], y[0]);
    const Vector oddQ = mulAdd(kQ2, y[3], y[1]);
    return {y[0], mulAdd(kP, oddP, evenP), mulAdd(-kP, oddP, evenP), mulAdd(kQ, oddQ, evenQ), mulAdd(-kQ, oddQ, evenQ),
            y[3]};
  }

  /// The transpose of `lineOfResults`.
  static HWY_INLINE Vectors<4> resultsOfLine(const Vectors<6>& m) {
    const Vector evenP = m[1] + m[2];
    const Vector oddP = m[1] - m[2];
    const Vector evenQ = m[3] + m[4];
    const Vector oddQ = m[3] - m[4];
    return {m[0] + evenP + evenQ, mulAdd(kP, oddP, splat(kQ) * oddQ), mulAdd(kP2, evenP, splat(kQ2) * evenQ),
            mulAdd(kP * kP2, oddP, mulAdd(kQ * kQ2, oddQ, m[5]))};
  }

  /// The transpose of `lineOfFilter`.
  static HWY_INLINE Vectors<3> filterOfLine(const Vectors<6>& m) {
    const Vector evenP = splat(kAtP) * (m[1] + m[2]);
    const Vector evenQ = splat(kAtQ) * (m[3] + m[4]);
    return {mulAdd(kAtZero, m[0], evenP + evenQ), mulAdd(kAtP * kP, m[1] - m[2], splat(kAtQ * kQ) * (m[3] - m[4])),
            mulAdd(kP2, evenP, mulAdd(kQ2, evenQ, m[5]))};
  }
};

/// Calls `action` with the struct that has the method's formulas.
HWY_INLINE auto withTiles(Winograd method, const auto& action) {
  return method == Winograd::f2x2 ? action(F2x2{}) : action(F4x4{});
}

/// Applies `line` to the columns of a square and then to its rows. Calls `write(row, its vectors)`.
template <int from, int to, Vectors<to> (*line)(const Vectors<from>&)>
HWY_INLINE void transformSquare(const auto& read, const auto& write) {
  std::array<Vectors<from>, to> half;
  unrolled<from>([&](int column) DODIFF_INLINE {
    Vectors<from> values;
    unrolled<from>([&](int row) DODIFF_INLINE { values[row] = Whole::load(read((row * from) + column)); });
    const Vectors<to> transformed = line(values);
    unrolled<to>([&](int row) DODIFF_INLINE { half[row][column] = transformed[row]; });
  });
  unrolled<to>([&](int row) DODIFF_INLINE { write(row, line(half[row])); });
}

HWY_INLINE float* placeOf(const TransformedTiles& points, int64_t row, uint64_t column) {
  return points.data + (row * points.rowStride) + (column / kNr * points.panelStride) + (column % kNr);
}

template <int side, int points, Vectors<points> (*line)(const Vectors<side>&)>
HWY_INLINE void toPoints(const auto& read, float* to, int64_t pointStride) {
  transformSquare<side, points, line>(read, [&](int, const Vectors<points>& values) DODIFF_INLINE {
    unrolled<points>([&](int i) DODIFF_INLINE {
      Whole::store(values[i], to);
      to += pointStride;
    });
  });
}

/// Returns a vector that is not finite if one of the values is not.
template <int points, int side, Vectors<side> (*line)(const Vectors<points>&)>
HWY_INLINE Vector fromPoints(const float* from, int64_t pointStride, const auto& write) {
  Vector total = hn::Zero(kFloats);
  transformSquare<points, side, line>([&](int point) DODIFF_INLINE { return from + (point * pointStride); },
                                      [&](int row, const Vectors<side>& values) DODIFF_INLINE {
                                        unrolled<side>([&](int i) DODIFF_INLINE { total += values[i]; });
                                        write(row, values);
                                      });
  return total;
}

HWY_INLINE bool isFinite(Vector x) { return hn::AllTrue(kFloats, hn::IsFinite(x)); }

/// For each place of one tile, its offset in the batch, or -1 if it is outside.
template <int side>
std::array<int64_t, size_t{side} * side> placesOf(const Tiling& tiling, int64_t tile) {
  const int64_t image = tile / tiling.across / tiling.down;
  const int64_t top = (tile / tiling.across % tiling.down * tileStep(tiling.method)) - tiling.top;
  const int64_t left = (tile % tiling.across * tileStep(tiling.method)) - tiling.left;
  std::array<int64_t, size_t{side} * side> places;
  for (int64_t i = 0, y = top; y < top + side; ++y) {
    const bool isInside = y >= 0 && y < tiling.height;
    const int64_t start = ((image * tiling.height) + y) * tiling.width;
    for (int64_t x = left; x < left + side; ++x) {
      places[i++] = isInside && x >= 0 && x < tiling.width ? (start + x) * tiling.channels : -1;
    }
  }
  return places;
}

template <int side, int points, Vectors<points> (*line)(const Vectors<side>&)>
void tilesToPoints(const Tiling& tiling, const float* image, Interval some, Interval channels,
                   const TransformedTiles& to) {
  for (int64_t row = 0; row < some.size(); ++row) {
    std::array<const float*, size_t{side} * side> sources;
    for (size_t i = 0; const int64_t place : placesOf<side>(tiling, some.begin + row)) {
      sources[i++] = place < 0 ? tiling.zeros.data() : image + place + channels.begin;
    }
    for (int64_t column = 0; column < channels.size(); column += kLanes) {
      toPoints<side, points, line>([&](int i) DODIFF_INLINE { return sources[i] + column; }, placeOf(to, row, column),
                                   to.pointStride);
    }
  }
}

void inputTransform(const Tiling& tiling, const float* image, Interval some, Interval channels,
                    const TransformedTiles& to) {
  withTiles(tiling.method, [&]<class Tiles>(Tiles) HWY_ATTR {
    tilesToPoints<Tiles::kStep + 2, Tiles::kStep + 2, Tiles::lineOfImage>(tiling, image, some, channels, to);
  });
}

void outputGradientTransform(const Tiling& tiling, const float* image, Interval some, Interval channels,
                             const TransformedTiles& to) {
  tilesToPoints<4, 6, F4x4::lineOfResults>(tiling, image, some, channels, to);
}

/// For each lane, whether a 3x3 filter has a tap of 0, or a tiny tap among taps of one sign, as hand-made filters do.
/// The transforms mix the taps, so the former would let its input leak, and the latter could change its sign.
HWY_INLINE hn::Mask<Floats> needsExactTaps(const float* taps) {
  // Well above the rounding errors of the transforms.
  constexpr float kTinyShare = 0x1p-18F;
  Vector lowest = Whole::load(taps);
  Vector highest = lowest;
  Vector smallest = hn::Abs(lowest);
  unrolled<kFilterTaps>([&](int tap) DODIFF_INLINE {
    const Vector weight = Whole::load(taps + (tap * kNr));
    lowest = hn::Min(lowest, weight);
    highest = hn::Max(highest, weight);
    smallest = hn::Min(smallest, hn::Abs(weight));
  });
  const Vector zero = hn::Zero(kFloats);
  const Vector tiny = splat(kTinyShare) * hn::Max(highest, hn::Neg(lowest));
  const auto hasOneSign = hn::Or(hn::Ge(lowest, zero), hn::Le(highest, zero));
  return hn::And(hn::Lt(smallest, tiny), hn::Or(hasOneSign, hn::Eq(smallest, zero)));
}

bool filterTransform(Winograd method, const float* panel, int64_t rows, int64_t columns, const TransformedTiles& to) {
  return withTiles(method, [&]<class Tiles>(Tiles) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        const float* taps = panel + (row * kFilterTaps * kNr) + column;
        if (std::is_same_v<Tiles, F2x2> && !hn::AllFalse(kFloats, needsExactTaps(taps))) return false;
        toPoints<3, Tiles::kStep + 2, Tiles::lineOfFilter>([&](int tap) DODIFF_INLINE { return taps + (tap * kNr); },
                                                           placeOf(to, row, column), to.pointStride);
      }
    }
    return true;
  });
}

/// For a row of a tile that reaches beyond the image.
HWY_NOINLINE void finishInside(const Vector* values, const PostOps& postOps, float* results, const int64_t* places,
                               int64_t channel) {
  for (int i = 0; places[i] >= 0; ++i) Tile<float, 1, 1>{{values[i]}}.store(postOps, results, places + i, channel);
}

template <class Tiles>
bool tilesFromPoints(const TransformedTiles& from, const Tiling& tiling, Interval some, Interval channels,
                     const PostOps& postOps, float* results) {
  constexpr int kSide = Tiles::kStep;
  Vector total = hn::Zero(kFloats);
  for (int64_t row = 0; row < some.size(); ++row) {
    const std::array places = placesOf<kSide>(tiling, some.begin + row);
    for (int64_t channel = channels.begin; channel < channels.end; channel += kLanes) {
      const auto write = [&](int64_t line, const Vectors<kSide>& values) DODIFF_INLINE {
        const int64_t* starts = &places[kSide * line];
        if (starts[kSide - 1] < 0)
          return finishInside(Vectors<kSide>(values).data(), postOps, results, starts, channel);
        Tile<float, kSide, 1>{values}.store(postOps, results, starts, channel);
      };
      total += fromPoints<kSide + 2, kSide, Tiles::resultsOfLine>(placeOf(from, row, channel - channels.begin),
                                                                  from.pointStride, write);
    }
  }
  return isFinite(total);
}

bool outputTransform(const TransformedTiles& from, const Tiling& tiling, Interval some, Interval channels,
                     const PostOps& postOps, float* results) {
  return withTiles(tiling.method, [&]<class Tiles>(Tiles) HWY_ATTR {
    return tilesFromPoints<Tiles>(from, tiling, some, channels, postOps, results);
  });
}

/// Turns a vector for each tap into the taps of each lane. All but a last, single tap go through squares.
HWY_INLINE void interleaveTaps(const float* taps, float* to) {
  unrolled<divideUp(kFilterTaps, kLanes)>([&](int64_t part) DODIFF_INLINE {
    const int64_t first = part * kLanes;
    const int64_t count = std::min<int64_t>(kLanes, kFilterTaps - first);
    if (count == 1) {
      for (int64_t lane = 0; lane < kLanes; ++lane) to[(lane * kFilterTaps) + first] = taps[(first * kLanes) + lane];
      return;
    }
    Vectors<kLanes> square;
    unrolled<kLanes>([&](int64_t i)
                         DODIFF_INLINE { square[i] = Whole::load(taps + ((first + (i % count)) * kLanes)); });
    transpose<float>(square);
    unrolled<kLanes>([&](int64_t lane) DODIFF_INLINE {
      float* place = to + (lane * kFilterTaps) + first;
      count == kLanes ? Whole::store(square[lane], place) : hn::StoreN(square[lane], kFloats, place, count);
    });
  });
}

bool filterGradientTransform(const TransformedTiles& from, int64_t rows, int64_t columns, float* filters,
                             int64_t rowStride) {
  Vector total = hn::Zero(kFloats);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      std::array<float, kFilterTaps * kLanes> taps;
      const auto write = [&](int64_t line, const Vectors<3>& values) DODIFF_INLINE {
        unrolled<3>([&](int i) DODIFF_INLINE { Whole::store(values[i], &taps[(3 * line + i) * kLanes]); });
      };
      total += fromPoints<6, 3, F4x4::filterOfLine>(placeOf(from, row, column), from.pointStride, write);
      interleaveTaps(taps.data(), filters + (row * rowStride) + (column * kFilterTaps));
    }
  }
  return isFinite(total);
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(inputTransform);
HWY_EXPORT(outputGradientTransform);
HWY_EXPORT(filterTransform);
HWY_EXPORT(outputTransform);
HWY_EXPORT(filterGradientTransform);

void inputTransform(const Tiling& tiling, const float* image, Interval some, Interval channels,
                    const TransformedTiles& to) {
  HWY_DYNAMIC_DISPATCH(inputTransform)(tiling, image, some, channels, to);
}

void outputGradientTransform(const Tiling& tiling, const float* results, Interval some, Interval channels,
                             const TransformedTiles& to) {
  HWY_DYNAMIC_DISPATCH(outputGradientTransform)(tiling, results, some, channels, to);
}

bool filterTransform(Winograd method, const float* panel, int64_t rows, int64_t columns, const TransformedTiles& to) {
  return HWY_DYNAMIC_DISPATCH(filterTransform)(method, panel, rows, columns, to);
}

bool outputTransform(const TransformedTiles& from, const Tiling& tiling, Interval some, Interval channels,
                     const PostOps& postOps, float* results) {
  return HWY_DYNAMIC_DISPATCH(outputTransform)(from, tiling, some, channels, postOps, results);
}

bool filterGradientTransform(const TransformedTiles& from, int64_t rows, int64_t columns, float* filters,
                             int64_t rowStride) {
  return HWY_DYNAMIC_DISPATCH(filterGradientTransform)(from, rows, columns, filters, rowStride);
}

}  // namespace dodiff::cpu
#endif
