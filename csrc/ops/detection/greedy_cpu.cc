// GreedyNms.
#include <unordered_map>

#include "cpu/parallel.h"
#include "ops/detection/ranking.h"
#include "ops/detection/settings.h"
#include "ops/detection/suppression.h"

namespace ortops::ORTOPS_ISA {
namespace {

// `list` counts the classes of all images.
std::vector<uint32_t> Select(const GreedyNms& op, const Selection& selection, int64_t list) {
  const int64_t first_box = list / op.C * op.M;
  const BoxFormat format = FormatOf(op);
  Ranking ranking({op.scores.as<float>() + list * op.M, 1, static_cast<int>(op.M)}, selection.candidates,
                  kNoLimit, 2 * int64_t{selection.most_kept});
  Suppressor ungrouped(selection.rule);
  std::unordered_map<int64_t, Suppressor> groups;
  std::vector<uint32_t> kept;
  for (Key key; static_cast<int>(kept.size()) < selection.most_kept && ranking.Next(key);) {
    const int64_t box = first_box + PositionOf(key);
    Suppressor& rivals = op.groups
                             ? groups.try_emplace(op.groups.as<int64_t>()[box], selection.rule).first->second
                             : ungrouped;
    if (rivals.Keeps(SolidBox(op.boxes.as<Corners>()[box], format))) kept.push_back(PositionOf(key));
  }
  return kept;
}

}  // namespace

void Run(const GreedyNms& op, Context& context) {
  const Selection selection = SelectionOf(op);
  const int64_t lists = op.M > 0 ? op.N * op.C : 0;
  std::vector<std::vector<uint32_t>> kept(lists);
  ParallelFor(context, lists, [&](int64_t list) { kept[list] = Select(op, selection, list); });
  int64_t total = 0;
  for (const auto& boxes : kept) total += boxes.size();
  int64_t* rows = context.Allocate(op.selected, {total, 3}).as<int64_t>();
  for (int64_t list = 0; list < lists; ++list) {
    const int64_t image = list / op.C, label = list % op.C;
    for (const int64_t box : kept[list]) {
      for (const int64_t item : {image, label, box}) *rows++ = item;
    }
  }
}

}  // namespace ortops::ORTOPS_ISA
