// Views of the tensors that the runtime owns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ostream>

#include "core/error.h"

namespace ortops {

constexpr int kMaxRank = 16;

// A short list without heap memory: a shape, or a list attribute.
template <class T>
class List {
 public:
  List() = default;
  List(std::initializer_list<T> items) {
    for (T item : items) push_back(item);
  }
  static List Unknown() {
    List list;
    list.size_ = -1;
    return list;
  }

  bool known() const { return size_ >= 0; }
  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](int64_t index) { return items_[index]; }
  T operator[](int64_t index) const { return items_[index]; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + (known() ? size_ : 0); }
  void push_back(T item) {
    if (size_ == kMaxRank) Refuse("rank", Text("at most ", kMaxRank), "more");
    items_[size_++] = item;
  }

  // The product of the items from `first` up to `last`. Unsigned, because an empty tensor's may wrap.
  int64_t Product(int first, int last) const {
    uint64_t product = 1;
    for (int index = first; index < last; ++index) product *= static_cast<uint64_t>(items_[index]);
    return static_cast<int64_t>(product);
  }
  int64_t Product() const { return Product(0, size_); }

 private:
  T items_[kMaxRank] = {};
  int size_ = 0;
};

using Dims = List<int64_t>;

// The numbers are ONNX's.
enum class DataType { kFloat = 1, kInt32 = 6, kInt64 = 7, kFloat16 = 10 };

inline size_t SizeOf(DataType type) {
  constexpr uint8_t kSizes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 8, 16, 2, 1, 1, 1, 1};
  return kSizes[static_cast<int>(type)];
}

// Dense and row-major. Until a node's first run, `data` is null and the shape or its sizes (-1) may be
// unknown.
struct Tensor {
  const char* name = "";
  int slot = 0;
  bool present = false;
  DataType type = DataType::kFloat;
  Dims shape = Dims::Unknown();
  void* data = nullptr;

  explicit operator bool() const { return present; }
  int64_t size() const { return shape.Product(); }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

template <class T>
std::ostream& operator<<(std::ostream& out, const List<T>& list) {
  if (!list.known()) return out << "unknown";
  out << '[';
  for (int index = 0; index < list.size(); ++index) out << (index ? ", " : "") << list[index];
  return out << ']';
}

inline std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return tensor ? out << "shape " << tensor.shape : out << "absent";
}

}  // namespace ortops
