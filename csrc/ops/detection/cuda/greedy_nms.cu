// GreedyNms and its padded form.
#include "ops/detection/cuda/suppression.h"

namespace ortops::detection::cuda {
namespace {

struct GreedyLists {
  AnyFloats boxes, scores;
  const int64_t* groups;
  BoxFormat format;
  int64_t count, classes, size, capacity;

  struct List {
    const GreedyLists& all;
    int64_t size, first_score, first_box, first_slot;

    __device__ float Score(int64_t index) const { return all.scores[first_score + index]; }
    __device__ uint32_t Position(int64_t index) const { return index; }
    __device__ bool Read(uint32_t position, Rival& rival) const {
      const int64_t box = first_box + position;
      rival = {SolidBox(BoxAt(all.boxes, box), all.format), all.groups ? all.groups[box] : 0};
      return true;
    }
  };

  __device__ List operator[](int64_t list) const {
    return {*this, size, list * size, list / classes * size, list * capacity};
  }
};

__global__ void WriteSelected(GreedyLists lists, Survivors survivors, const int64_t* starts,
                              int64_t* selected) {
  for (const int64_t list : ItemsOfBlock(lists.count)) {
    const int64_t image = list / lists.classes, label = list % lists.classes;
    for (const int64_t at : BlockItems(3 * int64_t{survivors.counts[list]})) {
      const int64_t box = PositionOf(survivors.slots[list * lists.capacity + at / 3]);
      selected[3 * starts[list] + at] = at % 3 == 0 ? image : at % 3 == 1 ? label : box;
    }
  }
}

__global__ void WritePadded(GreedyLists lists, Survivors survivors, int64_t rows, int64_t* selected) {
  for (const int64_t at : GridItems(lists.count * rows)) {
    const int64_t list = at / rows, row = at % rows;
    const bool is_kept = row < survivors.counts[list];
    selected[at] = is_kept ? int64_t{PositionOf(survivors.slots[list * lists.capacity + row])} : -1;
  }
}

template <class Op>
void SelectInLists(const Op& op, Context& context) {
  const Selection selection = GreedySelection(op);
  const int64_t count = op.M > 0 || kIsPadded<Op> ? op.N * op.C : 0, capacity = CapacityOf(selection, op.M);
  const GreedyLists lists{op.boxes, op.scores, op.groups.template as<int64_t>(), FormatOf(op), count, op.C,
                          op.M,     capacity};
  const Scratch<Key> slots(context, count * capacity);
  if constexpr (kIsPadded<Op>) {
    const Survivors survivors{slots.data(), op.counts.template as<int>()};
    LaunchSuppress(context, lists, selection, op.M, survivors);
    Launch(context, WritePadded, {BlocksFor(count * op.rows)}, lists, survivors, op.rows,
           op.selected.template as<int64_t>());
  } else {
    const Scratch<int> counts(context, count);
    const Scratch<int64_t> starts(context, count + 1);
    const Survivors survivors{slots.data(), counts.data()};
    LaunchSuppress(context, lists, selection, op.M, survivors);
    LaunchRunningSum(context, counts.data(), count, starts.data());
    const Tensor selected = context.Allocate(op.selected, {Download(context, &starts[count]), 3});
    Launch(context, WriteSelected, ListGrid(count), lists, survivors, starts.data(), selected.as<int64_t>());
  }
}

}  // namespace

void Run(const GreedyNms& op, Context& context) { SelectInLists(op, context); }
void Run(const PaddedGreedyNms& op, Context& context) { SelectInLists(op, context); }

}  // namespace ortops::detection::cuda
