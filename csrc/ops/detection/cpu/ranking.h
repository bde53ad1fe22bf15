// Hands out the candidates among many scores best first, sorting little more than is asked for.
#pragma once

#include <memory>

#include "generated/detection.h"
#include "ops/detection/geometry.h"

namespace ortops::detection::ORTOPS_ISA {

// Row-major scores, fewer than 2^31. Positions count down the columns: `column * rows + row`.
struct ScoreTable {
  const float* data;
  int rows, columns;
  int skip_begin = 0, skip_end = 0;  // Columns to leave out.
};

class Ranking {
 public:
  // Gives at most `limit` candidates. `expected` guesses how many will be taken, and affects only speed.
  Ranking(const ScoreTable& table, KeyRange candidates, int limit, int64_t expected)
      : table_(table), unseen_(candidates), limit_(limit), wanted_(Greater<int64_t>(expected, 128)) {}

  bool Next(Key& key) {
    if (next_ == count_ && !Refill()) return false;
    key = keys_[next_++];
    return true;
  }

  // After Next, a key that is soon to come, for prefetching.
  Key upcoming() const { return keys_[Lesser(next_ + 8, count_ - 1)]; }

 private:
  bool Refill();

  ScoreTable table_;
  KeyRange unseen_;
  int64_t limit_, wanted_;
  Key few_keys_[1100];  // A short list takes less time than an allocation.
  std::unique_ptr<Key[]> many_keys_;
  Key* keys_ = nullptr;
  int64_t next_ = 0, count_ = 0;
};

void SortKeys(Key* keys, size_t count);

}  // namespace ortops::detection::ORTOPS_ISA
