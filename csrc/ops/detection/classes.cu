// MultiClassNms and MatrixNms. Each class of each image is a list with its survivors in order, so a survivor
// finds its place within the image by bisecting the other lists.
#include "ops/detection/cuda_suppression.h"

namespace ortops::cuda {
namespace {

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

// A candidate of MatrixNms.
struct Decayed {
  SizedBox box;
  float worst;
  Key key;  // With the new score; kNoKey if that is too low.
};

struct DecayRule {
  float post_threshold, sigma;
  bool gaussian;
};

__device__ float DecayOf(const SizedBox& box, const Decayed* earlier, int count, float extra,
                         DecayRule rule) {
  float exponent = 0;
  double ratio = 1;
  for (int rank = 0; rank < count; ++rank) {
    const float overlap = Overlap(box, earlier[rank].box, extra), worst = earlier[rank].worst;
    if (rule.gaussian) {
      exponent = fminf(exponent, (worst * worst - overlap * overlap) * rule.sigma);
    } else if (overlap > worst || worst > 1) {  // Else the ratio is at least 1, and float64 is slow.
      ratio = fmin(ratio, (1.0 - overlap) / (1.0 - worst));
    }
  }
  return rule.gaussian ? Exp(exponent) : static_cast<float>(ratio);
}

// Sorts by counting, which costs less than the decays did. Gives how many keys were stored.
__device__ int StoreBest(const Decayed* decayed, int count, int64_t capacity, Key* slots) {
  int stored = 0;
  for (const int64_t rank : BlockItems(int64_t{count})) {
    const Key key = decayed[rank].key;
    if (key == kNoKey) continue;
    int place = 0;
    for (int other = 0; other < count && place < capacity; ++other) {
      place += decayed[other].key >> 32 < (key >> 32) + (other < rank);
    }
    if (place < capacity) slots[place] = key;
    stored += place < capacity;
  }
  return BlockReduce(stored);
}

// `workspace` has `most` candidates for each block.
__global__ void __launch_bounds__(kMostThreads)
    Decay(const __grid_constant__ ClassLists lists, Selection selection, DecayRule rule, Decayed* workspace,
          int64_t most, Survivors survivors) {
  Decayed* decayed = workspace + blockIdx.x * most;
  for (const int64_t index : ItemsOfBlock(lists.count)) {
    const ClassLists::List list = lists[index];
    int seen = 0;
    VisitCandidates(list, selection, [&](Key key, int count) {
      const int rank = key == kNoKey ? 0 : seen + threadIdx.x;
      Rival self{};
      if (key != kNoKey && list.Read(PositionOf(key), self)) decayed[rank].box = self.box;
      __syncthreads();
      float worst = 0;
      for (int other = 0; other < rank; ++other)
        worst = fmaxf(worst, Overlap(self.box, decayed[other].box, lists.extra));
      if (key != kNoKey) decayed[rank].worst = worst;
      __syncthreads();
      const float score = ScoreOf(key) * DecayOf(self.box, decayed, rank, lists.extra, rule);
      if (key != kNoKey)
        decayed[rank].key = score > rule.post_threshold ? KeyOf(score, PositionOf(key)) : kNoKey;
      seen += count;
      return true;
    });
    __syncthreads();
    const int stored = StoreBest(decayed, seen, lists.capacity, survivors.slots + list.first_slot);
    if (threadIdx.x == 0) survivors.counts[index] = stored;
  }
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

__global__ void WriteDetections(ClassLists lists, Survivors taken, const int64_t* starts, RowOrder order,
                                AnyFloats detections, int* rows) {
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
  int64_t* on_device = &starts[lists.count + 1];
  find(survivors);
  Launch(context, CountBest, ListGrid(lists.count), lists, survivors, LimitOf(op.keep_top_k), taken.counts);
  LaunchRunningSum(context, taken.counts, lists.count, starts.data());
  Launch(context, CountImages, ListGrid(1), lists, starts.data(), op.counts.template as<int>(), on_device);
  const int64_t total = Download(context, on_device);
  if (total < 0) Refuse("rois_num", Text("counts >= 0 that add up to R = ", lists.longest), "others");
  Launch(context, WriteDetections, ListGrid(lists.count), lists, taken, starts.data(), order,
         context.Allocate(op.detections, {total, 6}),
         context.Allocate(op.index, {total, 1}).template as<int>());
}

}  // namespace

void Run(const MultiClassNms& op, Context& context) {
  const Selection selection = SelectionOf(op);
  const Scratch<int64_t> first_rows(context, op.rois_num ? op.N + 1 : 0);
  if (op.rois_num) LaunchRunningSum(context, op.rois_num.as<int>(), op.N, first_rows.data());
  const ClassLists lists = op.rois_num ? ListsOf(op, selection, op.B, op.A, first_rows.data())
                                       : ListsOf(op, selection, op.S[0], op.B);
  Detect(op, context, lists, op.rois_num ? RowOrder::kLabelThenBox : RowOrder::kLabelThenScore,
         [&](Survivors survivors) { LaunchSuppress(context, lists, selection, lists.longest, survivors); });
}

void Run(const MatrixNms& op, Context& context) {
  const Selection selection = SelectionOf(op);
  const ClassLists lists = ListsOf(op, selection, op.C, op.M);
  Detect(op, context, lists, RowOrder::kScore, [&](Survivors survivors) {
    const Grid grid = RankingGrid(lists.count, op.M);
    const int64_t most = Lesser<int64_t>(op.M, selection.most_candidates);
    const Scratch<Decayed> workspace(context, grid.blocks.x * most);
    const DecayRule rule{op.post_threshold, op.gaussian_sigma, op.use_gaussian};
    Launch(context, Decay, grid, lists, selection, rule, workspace.data(), most, survivors);
  });
}

}  // namespace ortops::cuda
