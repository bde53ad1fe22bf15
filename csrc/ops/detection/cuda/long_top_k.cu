// LongTopK.
#include "cuda/numbers.h"
#include "generated/detection.h"
#include "ops/detection/cuda/best_keys.h"

namespace ortops::detection::cuda {
namespace {

struct Rows {
  AnyFloats x;
  int64_t count, size;

  struct Row {
    AnyFloats x;
    int64_t first, size;

    __device__ float Score(int64_t index) const { return x[first + index]; }
    __device__ uint32_t Position(int64_t index) const { return index; }
  };

  __device__ Row operator[](int64_t row) const { return {x, row * size, size}; }
};

// Values are read again, because a key forgets the sign of a zero.
__global__ void WriteBest(Rows rows, KeyLists best, AnyFloats values, int64_t* indices) {
  for (const int64_t row : ListsOfBlock(rows.count)) {
    for (const int64_t at : GridItems(best.limit)) {
      const uint32_t position = PositionOf(best[row][at]);
      values.Set(row * best.limit + at, rows[row].Score(position));
      indices[row * best.limit + at] = position;
    }
  }
}

}  // namespace

void Run(const LongTopK& op, Context& context) {
  if (op.values.size() == 0) return;
  const int64_t length = op.S[op.S.size() - 1], wanted = *op.k.as<int64_t>();
  const Rows rows{op.x, op.x.size() / length, length};
  const BestKeys best(context, rows, length, KeyRange{}, wanted);
  Launch(context, WriteBest, GridForLists(rows.count, wanted, kThreads), rows, best.sorted(), op.values,
         op.indices.as<int64_t>());
}

}  // namespace ortops::detection::cuda
