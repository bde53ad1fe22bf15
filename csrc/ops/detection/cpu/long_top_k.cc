// LongTopK.
#include "cpu/parallel.h"
#include "ops/detection/cpu/ranking.h"

namespace ortops::detection::ORTOPS_ISA {

void Run(const LongTopK& op, Context& context) {
  constexpr int64_t kScoresPerTask = 1 << 14;
  if (op.values.size() == 0) return;
  const int length = op.S[op.S.size() - 1], wanted = *op.k.as<int64_t>();
  ParallelRanges(context, op.x.size() / length, 1 + kScoresPerTask / length, [&](int64_t begin, int64_t end) {
    float* values = op.values.as<float>() + begin * wanted;
    int64_t* indices = op.indices.as<int64_t>() + begin * wanted;
    for (int64_t row = begin; row < end; ++row) {
      const float* scores = op.x.as<float>() + row * length;
      Ranking ranking({scores, 1, length}, KeyRange{}, wanted, wanted);
      for (Key key; ranking.Next(key);) {
        *values++ = scores[PositionOf(key)];
        *indices++ = PositionOf(key);
      }
    }
  });
}

}  // namespace ortops::detection::ORTOPS_ISA
