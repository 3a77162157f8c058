#pragma once

#include <csignal>

namespace telquel {

// While an InterruptCatcher exists, Ctrl-C only sets the flag that caught() returns. Use it on the main
// thread of a command-line program. Catchers may be nested.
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

// While this object exists, the calling thread blocks the terminal's signals, such as SIGINT. Threads that it
// starts meanwhile keep them blocked for good. The line editor depends on that: a Ctrl-C that was delivered
// to a worker thread would look like the end of input.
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
