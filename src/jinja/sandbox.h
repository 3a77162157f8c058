#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/error.h"

namespace telquel::jinja {

struct Limits {
  int64_t steps = 100'000'000;         // one for each operation, and more for those on long values
  int64_t value_bytes = 64'000'000;    // of one string or list, or the output, spare capacity included
  int64_t memory_bytes = 512'000'000;  // of all the values alive at once
  int depth = 1500;                    // of statements, expressions and calls in progress
};

inline constexpr int kDeepestValue = 200;  // comparing, printing and destroying a value all recurse

// Stops a render where Python would raise.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  fail<Args...>(ErrorCode::kInvalidArgument, format, args...);
}

[[noreturn]] void unsupported(std::string_view what);

class Object;

// While one exists, it meters the work and the memory of every value on its thread. It also owns the mutable
// objects, which values only point to, so that a cycle can neither leak nor recurse when it is destroyed.
class Sandbox {
 public:
  explicit Sandbox(const Limits& limits);
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  // Outside a sandbox, these do nothing.
  static void spend(size_t steps);
  static void spend_on_bytes(size_t bytes) { spend(1 + bytes / 128); }  // for a search or a comparison
  static void claim(size_t bytes);
  static void release(size_t bytes) noexcept;

  template <class T, class... Args>
  static T* make(Args&&... args);

  // One more level of recursion, for as long as it lives.
  class Level {
   public:
    Level();
    ~Level();
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
  };

 private:
  static void adopt(std::shared_ptr<Object> object);

  Limits left_;
  const Limits limits_;
  Sandbox* outer_;
  std::vector<std::shared_ptr<Object>> objects_;
};

// The allocator of everything whose size a template controls, so that no operation can forget the limits.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class Other>
  Metered(const Metered<Other>&) {}

  T* allocate(size_t count) {
    Sandbox::claim(count * kItemBytes);
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* items, size_t count) {
    Sandbox::release(count * kItemBytes);
    std::allocator<T>().deallocate(items, count);
  }
  friend bool operator==(const Metered&, const Metered&) { return true; }

 private:
  static constexpr size_t kItemBytes = sizeof(T[1]);
};

template <class T>
using Vector = std::vector<T, Metered<T>>;

template <class T, class... Args>
std::shared_ptr<T> make_metered(Args&&... args) {
  return std::allocate_shared<T>(Metered<T>(), std::forward<Args>(args)...);
}

template <class T, class... Args>
T* Sandbox::make(Args&&... args) {
  const auto object = make_metered<T>(std::forward<Args>(args)...);
  adopt(object);
  return object.get();
}

}  // namespace telquel::jinja
