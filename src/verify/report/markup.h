#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace telquel::verify {

// HTML that is built from literal format strings. The arguments are escaped, so no text can become markup.
class Markup {
 public:
  Markup() = default;

  template <size_t Size, class... Args>
  explicit Markup(const char (&pattern)[Size], const Args&... args) {
    add(pattern, args...);
  }

  template <size_t Size, class... Args>
  void add(const char (&pattern)[Size], const Args&... args) {
    if constexpr (sizeof...(Args) == 0) {
      html_ += pattern;
    } else {
      html_ += fmt::format(fmt::runtime(pattern), safe(args)...);
    }
  }

  const std::string& html() const { return html_; }

 private:
  template <class T>
  static auto safe(const T& value) {
    if constexpr (std::is_same_v<T, Markup>) {
      return std::string_view(value.html_);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return escape(value);
    }
  }

  static std::string escape(std::string_view text);

  std::string html_;
};

}  // namespace telquel::verify
