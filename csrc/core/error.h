// Errors that kernels throw. The adapter adds the operator's name and hands them to ONNX Runtime.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace ortops {

template <class... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Throws "<subject>: expected <expected>, got <got...>".
template <class... Parts>
[[noreturn]] [[gnu::cold]] [[gnu::noinline]] void Refuse(const std::string& subject,
                                                         const std::string& expected, const Parts&... got) {
  throw std::invalid_argument(Text(subject, ": expected ", expected, ", got ", got...));
}

}  // namespace ortops
