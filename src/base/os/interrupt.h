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

// While one exists, the calling thread holds back the signals of a terminal, and the threads that it starts
// never take them. A line editor depends on that: a Ctrl-C that went to a worker would look like the end of
// input.
class TerminalSignalsBlocked {
 public:
  TerminalSignalsBlocked();
  ~TerminalSignalsBlocked();
  TerminalSignalsBlocked(const TerminalSignalsBlocked&) = delete;
  TerminalSignalsBlocked& operator=(const TerminalSignalsBlocked&) = delete;

 private:
  sigset_t previous_{};
};

}  // namespace telquel
