// Walks the tensors of an operator's struct, for those who fill it in.
#pragma once

#include <algorithm>

#include "core/operator.h"

namespace ortops {

template <class Visit>
void VisitTensors(Tensor& tensor, const Visit& visit) {
  visit(tensor);
}

template <class Visit>
void VisitTensors(std::vector<Tensor>& tensors, const Visit& visit) {
  for (Tensor& tensor : tensors) visit(tensor);
}

template <class... Members, class Visit>
void VisitTensors(std::tuple<Members&...> members, const Visit& visit) {
  std::apply([&](auto&... member) { (VisitTensors(member, visit), ...); }, members);
}

// Gives the tensors in `members` their names, slots and types. A variadic one takes the slots up to `count`.
template <class... Members>
void AssignSlots(std::tuple<Members&...> members, const std::vector<Slot>& slots, const DataType* types,
                 int count) {
  constexpr int kLast = sizeof...(Members) - 1;
  if constexpr ((std::is_same_v<Members, std::vector<Tensor>> || ...)) {
    std::get<kLast>(members).resize(std::max(count - kLast, 0));
  }
  int slot = 0;
  VisitTensors(members, [&](Tensor& tensor) {
    const int declared = std::min(slot, kLast);
    tensor.name = slots[declared].name;
    tensor.type = types[declared];
    tensor.slot = slot++;
  });
}

}  // namespace ortops
