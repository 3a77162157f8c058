#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>

#include "base/error.h"

// The engine never calls Python, and its locks are taken only without the GIL. So neither can wait for the
// other, and a signal handler or a finaliser never runs inside the engine.
namespace telquel::python {

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Once the interpreter shuts down, Python before 3.14 ends a daemon thread that asks for the GIL by
  // unwinding it, which would abort the process here. Such a thread sleeps instead, as in later versions.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) ::pause();
    }
  }

 private:
  PyThreadState* state_;
};

// Owns a part of the engine on behalf of a Python object. A forked child has the engine's memory but not its
// threads, so it may neither use nor destroy it.
template <class T>
class Owned {
 public:
  explicit Owned(std::unique_ptr<T> object) : object_(std::move(object)) {}
  Owned(Owned&&) noexcept = default;
  Owned& operator=(Owned&&) = delete;

  ~Owned() {
    if (::getpid() != process_) [[maybe_unused]]
      const T* leaked = object_.release();
    if (!object_) return;
    const WithoutGil released;
    object_.reset();
  }

  // `action` runs without the GIL.
  template <class Action>
  auto use(const Action& action) const {
    if (::getpid() != process_) {
      fail(ErrorCode::kUnsupported,
           "a model cannot be used across a fork; open it in the child, which shares the mapped weights");
    }
    const WithoutGil released;
    return action(*object_);
  }

 private:
  std::unique_ptr<T> object_;
  pid_t process_ = ::getpid();
};

}  // namespace telquel::python
