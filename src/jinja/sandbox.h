#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/error.h"

namespace telquel::jinja {

struct Limits {
  int64_t steps = 100'000'000;       // each operation costs one step, or more on a long value
  int64_t value_bytes = 64'000'000;  // the limit for one string, list or the output, including spare capacity
  int64_t memory_bytes = 512'000'000;  // the limit for all live values together
  int depth = 1500;                    // the deepest nesting of statements, expressions and calls
};

// Limits the nesting of a value, since comparing, printing and destroying it all recurse.
inline constexpr int kDeepestValue = 200;

// Throws kInvalidArgument. It is used wherever Python would raise an exception.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
  fail<Args...>(ErrorCode::kInvalidArgument, format, args...);
}

[[noreturn]] void unsupported(std::string_view what);

class Object;

// While a Sandbox exists, it enforces Limits on all template work and memory on its thread. It also owns the
// mutable objects, which values only point to, so that a reference cycle can neither leak nor cause endless
// recursion during destruction.
class Sandbox {
 public:
  explicit Sandbox(const Limits& limits);
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  // These functions count steps and memory against the current thread's Limits. Outside a Sandbox they do
  // nothing.
  static void spend(size_t steps);
  static void spend_on_bytes(size_t bytes) { spend(1 + bytes / 128); }  // for a search or a comparison
  static void claim(size_t bytes);
  static void release(size_t bytes) noexcept;

  template <class T, class... Args>
  static T* make(Args&&... args);

  // An RAII guard that counts one level of recursion against Limits::depth.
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

// An allocator that charges the Sandbox. Every container whose size a template controls uses it, so that no
// operation can bypass the memory limits.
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
