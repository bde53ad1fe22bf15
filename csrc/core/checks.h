// The attribute and shape checks that generated code calls.
//
// Shapes are checked twice: when a session is created, on what the graph declares, and at each run.
// A size that is not known yet is -1, and passes.
#pragma once

#include <algorithm>

#include "core/operator.h"

namespace ortops {

template <class T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& items) {
  out << '[';
  for (size_t index = 0; index < items.size(); ++index) out << (index ? ", " : "") << items[index];
  return out << ']';
}

struct AttributeRule {
  const char* name;
  const char* expectation;
  bool required;

  std::optional<Attributes::Value> Find(const Attributes& node) const {
    auto value = node.Find(name);
    if (!value && required) Refuse(name, expectation, "nothing");
    return value;
  }

  [[noreturn]] void Reject(const Attributes::Value& value) const {
    constexpr const char* kKinds[] = {"the integer ", "the float ", "the string ", "the list ",
                                      "the floats "};
    std::ostringstream got;
    std::visit([&](const auto& held) { got << kKinds[value.index()] << held; }, value);
    Refuse(name, expectation, got.str());
  }
};

// `Stored` is the type that ONNX keeps the value in; a flag's is int64_t.
template <class Stored, class Member>
void ReadNumber(const Attributes& node, AttributeRule rule, Member& member, Stored least, Stored greatest) {
  const auto value = rule.Find(node);
  if (!value) return;
  const Stored* number = std::get_if<Stored>(&*value);
  if (!number || !(least <= *number && *number <= greatest)) rule.Reject(*value);
  member = *number;
}

// A `length` of 0 allows any up to kMaxRank.
template <class Stored, class Member>
void ReadList(const Attributes& node, AttributeRule rule, Member& member, Stored least, Stored greatest,
              size_t length) {
  auto value = rule.Find(node);
  if (!value) return;
  if (*value == Attributes::Value(std::vector<int64_t>())) value = std::vector<Stored>();
  const auto* items = std::get_if<std::vector<Stored>>(&*value);
  if (!items || (length ? items->size() != length : items->size() > kMaxRank)) rule.Reject(*value);
  List<Stored> list;
  for (Stored item : *items) {
    if (!(least <= item && item <= greatest)) rule.Reject(*value);
    list.push_back(item);
  }
  member = list;
}

template <class Enum>
void ReadChoice(const Attributes& node, AttributeRule rule, Enum& member,
                std::initializer_list<const char*> choices) {
  const auto value = rule.Find(node);
  if (!value) return;
  const auto* text = std::get_if<std::string>(&*value);
  const auto found = text ? std::find(choices.begin(), choices.end(), *text) : choices.end();
  if (found == choices.end()) rule.Reject(*value);
  member = static_cast<Enum>(found - choices.begin());
}

inline bool IsKnown(int64_t size) { return size >= 0; }
inline bool IsKnown(const Dims& dims) {
  return dims.known() && std::all_of(dims.begin(), dims.end(), [](int64_t size) { return size >= 0; });
}

template <class... Values>
bool Known(const Values&... values) {
  return (IsKnown(values) && ...);
}

// Whether a shape rule has all it needs from this input.
inline bool Ready(const Tensor& input, bool reads_values) {
  return !input || (IsKnown(input.shape) && (!reads_values || input.data || input.size() == 0));
}

inline bool Ready(const std::vector<Tensor>& inputs, bool reads_values) {
  return std::all_of(inputs.begin(), inputs.end(),
                     [&](const Tensor& input) { return Ready(input, reads_values); });
}

struct AnySize {};

// Each Unify matches one item of a pattern at `axis` and moves past it.
inline bool Unify(const Dims& shape, int& axis, AnySize) { return axis++ < shape.size(); }

inline bool Unify(const Dims& shape, int& axis, int64_t& symbol) {
  if (axis >= shape.size()) return false;
  const int64_t size = shape[axis++];
  if (symbol < 0) symbol = size;
  return size < 0 || size == symbol;
}

inline bool Unify(const Dims& shape, int& axis, Dims& rest) {
  if (!rest.known()) {
    rest = Dims();
    while (axis + rest.size() < shape.size()) rest.push_back(-1);
  }
  for (int index = 0; index < rest.size(); ++index) {
    if (!Unify(shape, axis, rest[index])) return false;
  }
  return true;
}

inline std::string Describe(AnySize) { return "any"; }
inline std::string Describe(int64_t size) { return size < 0 ? "any" : Text(size); }
inline std::string Describe(const Dims& rest) { return rest.known() ? Text("*", rest) : "..."; }

// Matches an input against its pattern, giving a value to each symbol that has none yet.
template <class... Symbols>
void BindShape(const Tensor& input, const char* pattern, Symbols&&... symbols) {
  if (!input || !input.shape.known()) return;
  const auto earlier = std::make_tuple(symbols...);
  int axis = 0;
  if ((Unify(input.shape, axis, symbols) && ...) && axis == input.shape.size()) return;
  const auto sizes =
      std::apply([](const auto&... size) { return std::vector<std::string>{Describe(size)...}; }, earlier);
  std::ostringstream expected;
  expected << "shape [" << pattern << "] = " << sizes;
  Refuse(input.name, expected.str(), input);
}

template <class... Symbols>
void BindShape(const std::vector<Tensor>& inputs, const char* pattern, Symbols&&... symbols) {
  for (const Tensor& input : inputs) BindShape(input, pattern, symbols...);
}

inline void ExpectSize(const Tensor& input, int axis, const char* formula, int64_t size) {
  if (!input || !input.shape.known() || !Known(size, input.shape[axis]) || input.shape[axis] == size) return;
  Refuse(input.name, Text("size ", formula, " = ", size, " along axis ", axis), input);
}

inline void Append(Dims& dims, int64_t size) { dims.push_back(size); }
inline void Append(Dims& dims, const Dims& rest) {
  for (int64_t size : rest) dims.push_back(size);
}

template <class... Parts>
Dims JoinDims(const Parts&... parts) {
  Dims dims;
  (Append(dims, parts), ...);
  return dims;
}

}  // namespace ortops
