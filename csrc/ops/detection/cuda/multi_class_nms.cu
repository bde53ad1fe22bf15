// MultiClassNms and its padded form.
#include "ops/detection/cuda/by_class.h"

namespace ortops::detection::cuda {
namespace {

template <class Op>
void SuppressByClass(const Op& op, Context& context) {
  const Selection selection = MultiClassSelection(op);
  const Scratch<int64_t> first_rows(context, op.rois_num ? op.N + 1 : 0);
  if (op.rois_num) LaunchRunningSum(context, op.rois_num.template as<int>(), op.N, first_rows.data());
  const ClassLists lists = op.rois_num ? ListsOf(op, selection, op.B, op.A, first_rows.data())
                                       : ListsOf(op, selection, op.S[0], op.B);
  Detect(op, context, lists, op.rois_num ? RowOrder::kLabelThenBox : RowOrder::kLabelThenScore,
         [&](Survivors survivors) { LaunchSuppress(context, lists, selection, lists.longest, survivors); });
}

}  // namespace

void Run(const MultiClassNms& op, Context& context) { SuppressByClass(op, context); }
void Run(const PaddedMultiClassNms& op, Context& context) { SuppressByClass(op, context); }

}  // namespace ortops::detection::cuda
