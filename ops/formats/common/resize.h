#pragma once

// TensorFlow's resizing, which SameDiff took over. It differs from `image::resize` in placing the pixels with f32
// arithmetic, whose rounding decides which pixel is the nearest: of 480 rows to 224, row 119 reads 254 and not 255.

#include <dodiff/image.h>

namespace dodiff::idioms {

struct PixelPlaces {
  bool alignCorners;
  bool halfPixel;
};

/// For x with its channels last, and a vector of the new height and width. Only `nearest` takes integers.
SDVariable resized(const SDVariable& x, const SDVariable& sizes, image::Interpolation interpolation,
                   PixelPlaces places);

}  // namespace dodiff::idioms
