// What the attributes of the suppression operators ask for, in the terms that both devices work in.
#pragma once

#include <cmath>
#include <type_traits>

#include "generated/detection.h"
#include "ops/detection/geometry.h"

namespace ortops::detection {

// No image has this many candidates.
constexpr int kNoLimit = INT32_MAX;

// One number on the host. A model's float16 conversion makes it a half, for which C++17 has no type.
inline float ThresholdOf(const Tensor& tensor) {
  if (tensor.type == DataType::kFloat) return *tensor.as<float>();
  const int bits = *tensor.as<uint16_t>(), exponent = bits >> 10 & 31;
  const float fraction = static_cast<float>(bits & 1023) / 1024;
  float magnitude = exponent ? std::ldexp(1 + fraction, exponent - 15) : std::ldexp(fraction, -14);
  if (exponent == 31) magnitude = fraction > 0 ? NAN : INFINITY;
  return bits >> 15 ? -magnitude : magnitude;
}

inline int LimitOf(int64_t count) {
  return count < 0 || count > kNoLimit ? kNoLimit : static_cast<int>(count);
}

struct Selection {
  KeyRange candidates;
  int most_candidates;  // For each class.
  int most_kept;        // For each class, and for each image where the operator merges its classes.
  OverlapRule rule;
};

// The operators whose outputs have a fixed number of rows. Each shares its code with the plain form.
template <class Op>
constexpr bool kIsPadded = std::is_same_v<Op, PaddedMultiClassNms> || std::is_same_v<Op, PaddedMatrixNms> ||
                           std::is_same_v<Op, PaddedGenerateProposals> || std::is_same_v<Op, PaddedGreedyNms>;

template <class Op>
Selection MultiClassSelection(const Op& op) {
  return {KeyRange::Above(op.score_threshold), LimitOf(op.nms_top_k), LimitOf(op.keep_top_k),
          OverlapRule{op.nms_threshold, op.nms_eta, op.normalized ? 0.0f : 1.0f, true}};
}

// Positive scores only decay, so those at or below post_threshold can be neither kept nor ranked before one
// that is.
template <class Op>
Selection MatrixSelection(const Op& op) {
  const float least = op.score_threshold;
  return {KeyRange::Above(least < 0 ? least : Greater(least, op.post_threshold)), LimitOf(op.nms_top_k),
          LimitOf(op.keep_top_k), OverlapRule{0, 1, op.normalized ? 0.0f : 1.0f, false}};
}

template <class Op>
Selection ProposalSelection(const Op& op) {
  const auto limit = [](int64_t count) { return count > 0 ? LimitOf(count) : kNoLimit; };
  const float extra = op.pixel_offset ? 1 : 0;
  const int most_kept = op.nms_threshold > 0 || kIsPadded<Op> ? limit(op.post_nms_top_n) : kNoLimit;
  return {KeyRange{}, limit(op.pre_nms_top_n), most_kept,
          OverlapRule{Greater(op.nms_threshold, 0.0f), op.nms_eta, extra, true}};
}

template <class Op>
ProposalRule ProposalRuleOf(const Op& op) {
  return {op.pixel_offset ? 1.0f : 0.0f, Greater(op.min_size, 1.0f)};
}

template <class Op>
Selection GreedySelection(const Op& op) {
  const float threshold = op.iou_threshold ? ThresholdOf(op.iou_threshold) : 0;
  if (!(0 <= threshold && threshold <= 1)) Refuse("iou_threshold", "a value from 0 to 1", threshold);
  int most_kept =
      op.max_output ? LimitOf(Greater<int64_t>(*op.max_output.template as<int64_t>(), 0)) : kNoLimit;
  if constexpr (kIsPadded<Op>) most_kept = Lesser(most_kept, LimitOf(op.rows));
  return {op.score_threshold ? KeyRange::Above(ThresholdOf(op.score_threshold)) : KeyRange{}, kNoLimit,
          most_kept, OverlapRule{threshold, 1, 0, false}};
}

template <class Op>
BoxFormat FormatOf(const Op& op) {
  if (op.box_format == Op::BoxFormat::kCorners) return BoxFormat::kCorners;
  return op.box_format == Op::BoxFormat::kCenter ? BoxFormat::kCenter : BoxFormat::kOrdered;
}

}  // namespace ortops::detection
