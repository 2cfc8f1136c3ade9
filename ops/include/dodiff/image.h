#pragma once

#include <optional>
#include <vector>

#include <dodiff/cnn.h>
#include <dodiff/int_list.h>
#include <dodiff/sdvariable.h>
#include <dodiff/slicing.h>

// Ops that sample images, change their colours, and pick boxes in them. All throw if the shapes do not fit.

namespace dodiff::image {

enum class Interpolation : uint8_t { nearest, linear, cubic };

/// Where in the source pixel i of a resized axis lies.
enum class Coordinates : uint8_t {
  halfPixel,           ///< (i + 0.5) / scale - 0.5: the outer edges meet.
  halfPixelSymmetric,  ///< The same, but centred if the new size had to be rounded.
  pytorchHalfPixel,    ///< `halfPixel`, but 0 for a new size of 1.
  alignCorners,        ///< i * (size - 1) / (new size - 1): the centres of the outer pixels meet.
  asymmetric,          ///< i / scale.
};

/// Which pixel is the nearest.
enum class Rounding : uint8_t { halfDown, halfUp, down, up };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::linear;
  Coordinates coordinates = Coordinates::halfPixel;
  /// The axes that the sizes or scales are for: by default, the last ones. {1, 2} is for channels last.
  std::vector<int64_t> axes{};
  Rounding rounding = Rounding::halfDown;
  /// Widens the linear or cubic filter along an axis that shrinks, so that every pixel counts.
  bool antialias = false;
  /// Near the edges, the filter covers the pixels inside alone. Otherwise the edge is repeated.
  bool excludeOutside = false;
  /// The slope of the cubic filter at a distance of 1. PyTorch and OpenCV have -0.75, Pillow and TensorFlow -0.5.
  double cubicCoefficient = -0.75;
};

/// Gives some axes of x new sizes. Integer results are rounded, and saturate.
DODIFF_API SDVariable resize(const SDVariable& x, const IntList& sizes, const ResizeOptions& options = {});
/// The same for sizes that are the old ones times `scales`, rounded down.
DODIFF_API SDVariable rescale(const SDVariable& x, const std::vector<double>& scales,
                              const ResizeOptions& options = {});

// SameDiff's names, for images [..., height, width, channels].
/// `resize`, but by default of the axes before the channels.
DODIFF_API SDVariable imageResize(const SDVariable& x, const IntList& sizes, const ResizeOptions& options = {});
DODIFF_API SDVariable resizeBiLinear(const SDVariable& x, const IntList& sizes,
                                     Coordinates coordinates = Coordinates::halfPixel);
/// As in TensorFlow, `halfPixel` goes with a coefficient of -0.5 and with `excludeOutside`.
DODIFF_API SDVariable resizeBiCubic(const SDVariable& x, const IntList& sizes,
                                    Coordinates coordinates = Coordinates::halfPixel);

using nn::pad;

/// A block of these sizes, one for each axis, at a random place that is drawn anew on each call.
/// Running throws if a size is larger than that of x.
DODIFF_API SDVariable randomCrop(const SDVariable& x, const IntList& sizes);

/// `cnn::im2Col` for x [batch, height, width, channels]: [batch, rows, columns, kernel's size * channels].
DODIFF_API SDVariable extractImagePatches(const SDVariable& x, const IntList& kernel,
                                          const cnn::ConvConfig& config = {});

// These take floats whose last axis has three colour channels. Red, green, blue, hue and saturation go from 0 to 1.
/// Grey has a hue of 0, and black a saturation of 0.
DODIFF_API SDVariable rgbToHsv(const SDVariable& x);
DODIFF_API SDVariable hsvToRgb(const SDVariable& x);
DODIFF_API SDVariable rgbToYuv(const SDVariable& x);
DODIFF_API SDVariable yuvToRgb(const SDVariable& x);
DODIFF_API SDVariable rgbToYiq(const SDVariable& x);
DODIFF_API SDVariable yiqToRgb(const SDVariable& x);
/// Turns the hue of RGB values by `delta` whole turns.
DODIFF_API SDVariable adjustHue(const SDVariable& x, const Operand& delta);
/// Multiplies the saturation of RGB values, up to at most 1.
DODIFF_API SDVariable adjustSaturation(const SDVariable& x, const Operand& factor);
/// Multiplies the distance from each channel's mean, in x [..., height, width, channels] with any number of those.
DODIFF_API SDVariable adjustContrast(const SDVariable& x, const Operand& factor);

/// What lies outside an image.
enum class Border : uint8_t { zeros, edge, reflect };

struct GridOptions {
  Interpolation interpolation = Interpolation::linear;
  Border border = Border::zeros;
  /// Whether -1 and 1 stand for the centres of the outer pixels. Otherwise they are their outer edges.
  bool alignCorners = false;
};

/// Samples x, [batch, channels, spatial...], at the points of `grid`, [batch, sizes..., coordinates], which gives
/// [batch, channels, sizes...]. A point lists its coordinates from the last axis on, as (x, y), each from -1 to 1.
DODIFF_API SDVariable gridSample(const SDVariable& x, const SDVariable& grid, const GridOptions& options = {});
/// The grid for `gridSample`, with the same options, that maps an image of these spatial `sizes` by the affine maps
/// `theta`: [batch, 2, 3] for two sizes, [batch, 3, 4] for three. The number of sizes must be known.
DODIFF_API SDVariable affineGrid(const SDVariable& theta, const IntList& sizes, const GridOptions& options = {});

struct RoiOptions {
  /// Turns the boxes' coordinates into pixels of x.
  double spatialScale = 1;
  /// How many points are sampled along each axis of a bin. With 0, about one for each pixel.
  int64_t samplingRatio = 0;
  /// Whether the centre of pixel i lies at i + 0.5. Otherwise it lies at i, and a box spans at least one pixel.
  bool halfPixel = true;
};

/// Divides boxes of x, [batch, channels, height, width], into `rows` by `columns` bins, and averages points in each:
/// [boxes, channels, rows, columns]. `boxes` is [boxes, 4], as (left, top, right, bottom); `images` has the place in
/// the batch for each, and running throws if there is no such place.
DODIFF_API SDVariable roiAlign(const SDVariable& x, const SDVariable& boxes, const SDVariable& images, int64_t rows,
                               int64_t columns, const RoiOptions& options = {});

struct CropOptions {
  Interpolation interpolation = Interpolation::linear;
  /// For points that lie outside the image.
  double extrapolationValue = 0;
};

/// Samples boxes of x, [batch, height, width, channels], from corner to corner: [boxes, rows, columns, channels].
/// `boxes` is [boxes, 4], as (top, left, bottom, right), with 0 and 1 for the centres of the outer pixels.
/// `images` is as for `roiAlign`.
DODIFF_API SDVariable cropAndResize(const SDVariable& x, const SDVariable& boxes, const SDVariable& images,
                                    int64_t rows, int64_t columns, const CropOptions& options = {});

struct SuppressionOptions {
  /// A box goes if its intersection over union with a better one that stays is greater than this scalar, from 0 to 1.
  Operand iouThreshold = 0.5;
  /// A box goes unless its score is greater than this scalar. One with a score of NaN always goes.
  std::optional<Operand> scoreThreshold{};
  /// Whether a box is its centre and then its sizes. Otherwise it is two opposite corners.
  bool centred = false;
};

/// The i64 indices of at most `limit` of the boxes [n, 4], by falling `scores` [n], without those that overlap a better
/// one. For boxes [batch, n, 4] and scores [batch, classes, n], it picks for each image and class, and lists
/// (image, class, box) in the rows of a matrix. The result's size depends on the data.
DODIFF_API SDVariable nonMaxSuppression(const SDVariable& boxes, const SDVariable& scores, const Operand& limit,
                                        const SuppressionOptions& options = {});

}  // namespace dodiff::image

namespace dodiff::cnn {

/// Repeats each pixel of x, [batch, channels, spatial...], `scales[i]` times along each spatial axis i.
DODIFF_API SDVariable upsampling(const SDVariable& x, const Sizes& scales);
/// The same for two or three spatial axes with one scale.
inline SDVariable upsampling2d(const SDVariable& x, int64_t scale) { return upsampling(x, {scale, scale}); }
inline SDVariable upsampling3d(const SDVariable& x, int64_t scale) { return upsampling(x, {scale, scale, scale}); }

/// All that a convolution with a kernel of these sizes reads: [batch, channels, kernel..., results...].
/// The groups of the configuration play no part.
DODIFF_API SDVariable im2Col(const SDVariable& x, const IntList& kernel, const ConvConfig& config = {});
/// The transpose of `im2Col`: adds the patches up to an image of these spatial sizes.
DODIFF_API SDVariable col2Im(const SDVariable& patches, const IntList& sizes, const ConvConfig& config = {});

struct Deformation {
  /// How far each tap moves along each spatial axis, in pixels: [batch, groups * taps * axes, results...].
  SDVariable offsets;
  /// If given, a factor for each tap: [batch, groups * taps, results...].
  SDVariable mask{};
  /// The channels form this many groups, each with offsets of its own.
  int64_t groups = 1;
};

/// `conv`, with taps that move and read between pixels by linear interpolation. Throws for `Padding::same`.
DODIFF_API SDVariable deformConv(const SDVariable& x, const SDVariable& weights, const Deformation& deformation,
                                 const SDVariable& bias = {}, const ConvConfig& config = {});

}  // namespace dodiff::cnn
