// What MultiClassNms and MatrixNms share. Each class of each image is a list with its survivors in order, so
// a survivor finds its place within the image by bisecting the other lists.
#pragma once

#include "ops/detection/cuda/suppression.h"

namespace ortops::detection::cuda {
namespace {  // Emulation needs kernels to be local to their file.

struct ClassLists {
  AnyFloats boxes, scores;
  float extra;
  int64_t images, classes, count, background;
  int64_t longest, capacity;
  // With a box for each class: the running sum of rois_num, which ends in `longest` if it is valid.
  const int64_t* first_rows;

  struct List {
    const ClassLists& all;
    int64_t size, step, first_score, first_box, first_slot;

    __device__ float Score(int64_t index) const { return all.scores[first_score + index * step]; }
    __device__ uint32_t Position(int64_t index) const { return index; }
    __device__ int64_t Row(uint32_t position) const { return first_box + position * step; }
    __device__ bool Read(uint32_t position, Rival& rival) const {
      rival = {PaddleBox(BoxAt(all.boxes, Row(position)), all.extra), 0};
      return true;
    }
  };

  __device__ List At(int64_t image, int64_t label) const {
    const int64_t list = image * classes + label;
    if (label == background || !valid()) return {*this, 0, 0, 0, 0, 0};
    if (!first_rows) return {*this, longest, 1, list * longest, image * longest, list * capacity};
    const int64_t first = first_rows[image] * classes, rows = first_rows[image + 1] - first_rows[image];
    return {*this, rows, classes, first + label, first + label, first + label * rows};
  }

  __device__ List operator[](int64_t list) const { return At(list / classes, list % classes); }
  __device__ bool valid() const { return !first_rows || first_rows[images] == longest; }
};

template <class Op>
ClassLists ListsOf(const Op& op, const Selection& selection, int64_t classes, int64_t longest,
                   const int64_t* first_rows = nullptr) {
  const int64_t images = op.counts.size();
  if (longest == 0) classes = 0;
  return {op.boxes,
          op.scores,
          selection.rule.extra,
          images,
          classes,
          images * classes,
          op.background_label,
          longest,
          CapacityOf(selection, longest),
          first_rows};
}

// How many of its image's survivors come before survivor `at` of list `index`; the count may stop at `limit`.
__device__ int64_t PlaceInImage(const ClassLists& lists, Survivors survivors, int64_t index, int at,
                                int limit) {
  const int64_t image = index / lists.classes, own_label = index % lists.classes;
  const Key score = survivors.slots[lists.At(image, own_label).first_slot + at] >> 32;
  int64_t place = at;
  for (int64_t label = 0; label < lists.classes && place < limit; ++label) {
    if (label == own_label) continue;
    const Key* keys = survivors.slots + lists.At(image, label).first_slot;
    int low = 0, high = survivors.counts[image * lists.classes + label];
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (keys[middle] >> 32 < score + (label < own_label)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place += low;
  }
  return place;
}

// Counts each list's survivors among the best `limit` of its image; they are its first ones.
__global__ void CountBest(const __grid_constant__ ClassLists lists, Survivors survivors, int limit,
                          int* taken) {
  for (const int64_t index : ItemsOfBlock(lists.count)) {
    int count = 0;
    for (const int64_t at : BlockItems(int64_t{survivors.counts[index]})) {
      count += limit == kNoLimit || PlaceInImage(lists, survivors, index, at, limit) < limit;
    }
    count = BlockReduce(count);
    if (threadIdx.x == 0) taken[index] = count;
  }
}

// Also turns the total into -1 if rois_num is not valid, so that one download tells both.
__global__ void CountImages(ClassLists lists, const int64_t* starts, int* counts, int64_t* total) {
  for (const int64_t image : BlockItems(lists.images)) {
    counts[image] = starts[(image + 1) * lists.classes] - starts[image * lists.classes];
  }
  if (threadIdx.x == 0) *total = lists.valid() ? starts[lists.count] : -1;
}

enum class RowOrder { kLabelThenScore, kLabelThenBox, kScore };

// Counts each image's detections, and pads them to `padded` rows.
__global__ void PadImages(ClassLists lists, const int64_t* starts, int64_t padded, int* counts,
                          AnyFloats detections, int* rows) {
  for (const int64_t image : ItemsOfBlock(lists.images)) {
    const int64_t count = starts[(image + 1) * lists.classes] - starts[image * lists.classes];
    if (threadIdx.x == 0) counts[image] = lists.valid() ? count : -1;
    for (const int64_t at : BlockItems(padded - count)) {
      const int64_t place = image * padded + count + at;
      for (int column = 0; column < 6; ++column) detections.Set(6 * place + column, column == 0 ? -1 : 0);
      if (rows) rows[place] = -1;
    }
  }
}

// Each image has `padded` rows, or only its own if that is 0.
__global__ void WriteDetections(ClassLists lists, Survivors taken, const int64_t* starts, RowOrder order,
                                int64_t padded, AnyFloats detections, int* rows) {
  for (const int64_t index : ItemsOfBlock(lists.count)) {
    const ClassLists::List list = lists[index];
    const Key* keys = taken.slots + list.first_slot;
    const int64_t label = index % lists.classes, count = taken.counts[index];
    for (const int64_t at : BlockItems(count)) {
      const uint32_t position = PositionOf(keys[at]);
      int64_t place = starts[index] + at;
      if (order == RowOrder::kScore) {
        place = starts[index - label] + PlaceInImage(lists, taken, index, at, kNoLimit);
      } else if (order == RowOrder::kLabelThenBox) {
        place = starts[index];
        for (int other = 0; other < count; ++other) place += PositionOf(keys[other]) < position;
      }
      if (padded) place += index / lists.classes * padded - starts[index - label];
      detections.Set(6 * place, label);
      detections.Set(6 * place + 1, ScoreOf(keys[at]));
      SetBox(detections, 6 * place + 2, BoxAt(lists.boxes, list.Row(position)));
      if (rows) rows[place] = list.Row(position);
    }
  }
}

// Runs find(survivors), cuts each image to keep_top_k, and writes the outputs.
template <class Op, class Find>
void Detect(const Op& op, Context& context, const ClassLists& lists, RowOrder order, const Find& find) {
  const Scratch<Key> slots(context, lists.first_rows ? op.scores.size() : lists.count * lists.capacity);
  const Scratch<int> counts(context, 2 * lists.count);
  const Scratch<int64_t> starts(context, lists.count + 2);
  const Survivors survivors{slots.data(), counts.data()}, taken{slots.data(), counts.data() + lists.count};
  find(survivors);
  Launch(context, CountBest, ListGrid(lists.count), lists, survivors, LimitOf(op.keep_top_k), taken.counts);
  LaunchRunningSum(context, taken.counts, lists.count, starts.data());
  if constexpr (kIsPadded<Op>) {
    int* rows = op.index.template as<int>();
    Launch(context, PadImages, ListGrid(lists.images), lists, starts.data(), op.keep_top_k,
           op.counts.template as<int>(), op.detections, rows);
    Launch(context, WriteDetections, ListGrid(lists.count), lists, taken, starts.data(), order, op.keep_top_k,
           op.detections, rows);
  } else {
    int64_t* on_device = &starts[lists.count + 1];
    Launch(context, CountImages, ListGrid(1), lists, starts.data(), op.counts.template as<int>(), on_device);
    const int64_t total = Download(context, on_device);
    if (total < 0) Refuse("rois_num", Text("counts >= 0 that add up to R = ", lists.longest), "others");
    Launch(context, WriteDetections, ListGrid(lists.count), lists, taken, starts.data(), order, 0,
           context.Allocate(op.detections, {total, 6}),
           context.Allocate(op.index, {total, 1}).template as<int>());
  }
}

}  // namespace

}  // namespace ortops::detection::cuda
