// A node's boxes on the CPU: checked, and sorted by the feature map that they read.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "core/tensor.h"
#include "cpu/counts.h"
#include "generated/roi.h"
#include "ops/roi/geometry.h"

namespace ortops::roi::ORTOPS_ISA {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

struct PlacedBox {
  Box box;
  int64_t row;
  int64_t image;
  int level;

  bool SharesMapWith(const PlacedBox& other) const { return image == other.image && level == other.level; }
};

class PlacedBoxes {
 public:
  template <class LevelOfBox>
  PlacedBoxes(const Tensor& rois, const Tensor& rois_num, int64_t batch, const LevelOfBox& level_of) {
    const int64_t count = rois.shape[0], columns = rois.shape[1];
    if (rois_num) CheckCounts(rois_num.as<int32_t>(), batch, count);
    finite.reserve(count);
    int64_t image = rois_num ? -1 : 0, image_end = 0;
    for (int64_t row = 0; row < count; ++row) {
      const float* values = rois.as<float>() + row * columns;
      if (columns == 5) {
        if (!IsImageIndex(*values, batch)) {
          Refuse(Text("rois: row ", row), Text("a whole image index below N = ", batch, ", not negative"),
                 *values);
        }
        image = static_cast<int64_t>(*values++);
      }
      while (rois_num && row == image_end) image_end += rois_num.as<int32_t>()[++image];
      const Box box{{values[0], values[2]}, {values[1], values[3]}};
      if (box.finite()) {
        finite.push_back({box, row, image, level_of(box)});
      } else {
        other_rows.push_back(row);
      }
    }
    const auto by_map = [](const PlacedBox& a, const PlacedBox& b) {
      return a.image != b.image ? a.image < b.image : a.level < b.level;
    };
    if (!std::is_sorted(finite.begin(), finite.end(), by_map))
      std::stable_sort(finite.begin(), finite.end(), by_map);
  }

  template <class Op>
  explicit PlacedBoxes(const Op& op)
      : PlacedBoxes(op.rois, op.rois_num, op.N, [](const Box&) { return 0; }) {}

  // Fills the rows of `output` whose boxes are not finite.
  template <class T>
  void FillOtherRows(const Tensor& output, T value) const {
    if (!output) return;
    const int64_t length = output.shape.Product(1, output.shape.size());
    for (int64_t row : other_rows) std::fill_n(output.as<T>() + row * length, length, value);
  }

  std::vector<PlacedBox> finite;
  std::vector<int64_t> other_rows;
};

}  // namespace ortops::roi::ORTOPS_ISA
