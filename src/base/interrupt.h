#pragma once

#include <csignal>

namespace telquel {

// While one exists, Ctrl-C sets a flag instead of doing what it did before. For a command-line program's main
// thread; they may nest.
class InterruptCatcher {
 public:
  InterruptCatcher();  // clears the flag
  ~InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;

  static bool caught();

 private:
  struct sigaction previous_{};
};

}  // namespace telquel
