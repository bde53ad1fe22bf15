// GreedyNms and its padded form.
#include <unordered_map>

#include "cpu/parallel.h"
#include "ops/detection/cpu/ranking.h"
#include "ops/detection/cpu/suppression.h"
#include "ops/detection/settings.h"

namespace ortops::detection::ORTOPS_ISA {
namespace {

constexpr int64_t kScoresPerTask = 4096;

// The columns of the output.
struct Selected {
  int64_t image, label, box;
};

// `list` counts the classes of all images.
template <class Op>
void Select(const Op& op, const Selection& selection, int64_t list, Suppressor& ungrouped,
            std::vector<Selected>& rows) {
  const int64_t image = list / op.C, label = list % op.C;
  const BoxFormat format = FormatOf(op);
  Ranking ranking({op.scores.template as<float>() + list * op.M, 1, static_cast<int>(op.M)},
                  selection.candidates, kNoLimit, 2 * int64_t{selection.most_kept});
  ungrouped.Restart(selection.rule);
  std::unordered_map<int64_t, Suppressor> groups;
  const size_t most_rows = rows.size() + selection.most_kept;
  for (Key key; rows.size() < most_rows && ranking.Next(key);) {
    const int64_t box = image * op.M + PositionOf(key);
    __builtin_prefetch(op.boxes.template as<Corners>() + image * op.M + PositionOf(ranking.upcoming()));
    Suppressor& rivals =
        op.groups ? groups.try_emplace(op.groups.template as<int64_t>()[box], selection.rule).first->second
                  : ungrouped;
    if (rivals.Keeps(SolidBox(op.boxes.template as<Corners>()[box], format)))
      rows.push_back({image, label, PositionOf(key)});
  }
}

void Write(const GreedyNms& op, Context& context, const std::vector<std::vector<Selected>>& found) {
  int64_t total = 0;
  for (const auto& rows : found) total += rows.size();
  Selected* selected = context.Allocate(op.selected, {total, 3}).as<Selected>();
  for (const auto& rows : found) selected = std::copy(rows.begin(), rows.end(), selected);
}

void Write(const PaddedGreedyNms& op, Context&, const std::vector<std::vector<Selected>>& found) {
  int32_t* counts = op.counts.as<int32_t>();
  std::fill_n(counts, op.counts.size(), 0);
  std::fill_n(op.selected.as<int64_t>(), op.selected.size(), -1);
  for (const auto& rows : found) {
    for (const Selected& row : rows) {
      const int64_t list = row.image * op.C + row.label;
      op.selected.as<int64_t>()[list * op.rows + counts[list]++] = row.box;
    }
  }
}

template <class Op>
void SelectInLists(const Op& op, Context& context) {
  const Selection selection = GreedySelection(op);
  const int64_t lists = op.M > 0 ? op.N * op.C : 0, grain = 1 + kScoresPerTask / (op.M + 1);
  std::vector<std::vector<Selected>> found(CeilDiv(lists, grain));
  ParallelRanges(context, lists, grain, [&](int64_t begin, int64_t end) {
    Suppressor ungrouped(selection.rule);
    std::vector<Selected> rows;
    for (int64_t list = begin; list < end; ++list) Select(op, selection, list, ungrouped, rows);
    found[begin / grain] = std::move(rows);
  });
  Write(op, context, found);
}

}  // namespace

void Run(const GreedyNms& op, Context& context) { SelectInLists(op, context); }
void Run(const PaddedGreedyNms& op, Context& context) { SelectInLists(op, context); }

}  // namespace ortops::detection::ORTOPS_ISA
