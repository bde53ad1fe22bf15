#include "ops/detection/cpu/ranking.h"

#include "cpu/simd.h"

#define VQSORT_ONLY_STATIC 1
#include <hwy/contrib/sort/vqsort-inl.h>

namespace ortops::detection::ORTOPS_ISA {
namespace {

using Words = hn::RebindToUnsigned<Floats>;
using Keys = hn::Repartition<Key, Floats>;

// Collects every key of a range while narrowing it: a full buffer keeps its best `wanted` keys, and the range
// then ends at the next one. Most scores are thus rejected by one comparison.
class Sieve {
 public:
  static constexpr int kSlack = 2 * kLanes;

  Sieve(KeyRange range, int64_t wanted, Key* buffer) : range_(range), wanted_(wanted), keys_(buffer) {}

  void Add(const float* scores, int size, uint32_t position, uint32_t step) {
    const Floats d;
    const auto positions = hn::Mul(hn::Iota(Words(), 0), hn::Set(Words(), step));
    const auto positions_at = [&](uint32_t at) {
      return hn::Add(positions, hn::Set(Words(), position + at * step));
    };
    auto least = hn::Set(d, ScoreOf(range_.end));
    int at = 0;
    for (; size - at >= 4 * kLanes; at += 4 * kLanes) {
      uint64_t hits = 0;
      for (int part = 0; part < 4 * kLanes; part += kLanes) {
        hits |= hn::BitsFromMask(d, hn::Not(hn::Lt(hn::LoadU(d, scores + at + part), least))) << part;
      }
      if (hits == 0) continue;
      if (hwy::PopCount(hits) > kLanes / 2) {
        for (int part = at; part < at + 4 * kLanes; part += kLanes) {
          Store(hn::LoadU(d, scores + part), positions_at(part), hn::FirstN(Words(), kLanes));
        }
      } else {
        for (; hits != 0; hits &= hits - 1) {
          const int hit = at + hwy::Num0BitsBelowLS1Bit_Nonzero64(hits);
          Store(KeyOf(scores[hit], position + hit * step));
        }
      }
      least = hn::Set(d, ScoreOf(range_.end));
    }
    for (int part; (part = Lesser(size - at, kLanes)) > 0; at += part) {
      const auto rest = hn::LoadNOr(hn::Set(d, -INFINITY), d, scores + at, part);
      if (!hn::AllTrue(d, hn::Lt(rest, least))) Store(rest, positions_at(at), hn::FirstN(Words(), part));
    }
  }

  int64_t count() const { return count_; }
  Key end() const { return range_.end; }

 private:
  HWY_INLINE void Store(Key key) {
    if (!range_.Holds(key)) return;
    keys_[count_++] = key;
    if (count_ > 2 * wanted_) Narrow();
  }

  // The same for a vector, with KeyOf.
  HWY_INLINE void Store(FloatVector scores, hn::Vec<Words> positions, hn::Mask<Words> present) {
    const Words w;
    const auto bits = hn::BitCast(w, hn::Add(scores, hn::Zero(Floats())));
    const auto negative = hn::BitCast(w, hn::BroadcastSignBit(hn::BitCast(Ints(), bits)));
    auto ranks = hn::Xor(bits, hn::AndNot(negative, hn::Set(w, 0x7fffffff)));
    ranks = hn::IfThenZeroElse(hn::RebindMask(w, hn::IsNaN(scores)), ranks);
    // Absent lanes get the greatest key, which no range holds.
    const auto absent = hn::VecFromMask(w, hn::Not(present));
    ranks = hn::Or(ranks, absent);
    positions = hn::Or(positions, absent);
    const auto begin = hn::Set(Keys(), range_.begin), end = hn::Set(Keys(), range_.end);
    int64_t count = count_;
    for (const auto half :
         {hn::InterleaveLower(w, positions, ranks), hn::InterleaveUpper(w, positions, ranks)}) {
      const auto keys = hn::BitCast(Keys(), half);
      const auto held = hn::AndNot(hn::Lt(keys, begin), hn::Lt(keys, end));
      hn::StoreU(hn::Compress(keys, held), Keys(), keys_ + count);
      count += hn::CountTrue(Keys(), held);
    }
    count_ = count;
    if (count > 2 * wanted_) Narrow();
  }

  HWY_NOINLINE void Narrow() {
    hn::VQSelectStatic(keys_, count_, wanted_, hwy::SortAscending());
    range_.end = keys_[wanted_];
    count_ = wanted_;
  }

  KeyRange range_;
  int64_t wanted_, count_ = 0;
  Key* keys_;
};

}  // namespace

void SortKeys(Key* keys, size_t count) { hn::VQSortStatic(keys, count, hwy::SortAscending()); }

bool Ranking::Refill() {
  if (limit_ == 0 || unseen_.begin >= unseen_.end) return false;
  const auto [data, rows, columns, skip_begin, skip_end] = table_;
  const int64_t wanted = Lesser(wanted_, limit_);
  const size_t room = Lesser(2 * wanted, int64_t{rows} * columns) + Sieve::kSlack;
  many_keys_.reset(room > std::size(few_keys_) ? new Key[room] : nullptr);
  keys_ = many_keys_ ? many_keys_.get() : few_keys_;
  Sieve sieve(unseen_, wanted, keys_);
  for (int row = 0; row < rows; ++row) {
    const float* scores = data + row * columns;
    if (skip_begin > 0) sieve.Add(scores, skip_begin, row, rows);
    if (skip_end < columns) sieve.Add(scores + skip_end, columns - skip_end, skip_end * rows + row, rows);
  }
  if (sieve.count() > 1) SortKeys(keys_, sieve.count());
  next_ = 0;
  count_ = Lesser(sieve.count(), limit_);
  limit_ -= count_;
  unseen_.begin = sieve.end();
  wanted_ = 8 * wanted;
  return count_ > 0;
}

}  // namespace ortops::detection::ORTOPS_ISA
