#include "base/os/interrupt.h"

#include <atomic>

namespace telquel {
namespace {

std::atomic<bool> interrupted;

}  // namespace

InterruptCatcher::InterruptCatcher() {
  interrupted = false;
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, &previous_);
}

InterruptCatcher::~InterruptCatcher() { ::sigaction(SIGINT, &previous_, nullptr); }

bool InterruptCatcher::caught() { return interrupted; }

TerminalSignalsBlocked::TerminalSignalsBlocked() {
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGQUIT, SIGHUP, SIGTSTP, SIGCONT, SIGWINCH}) sigaddset(&signals, signal);
  ::pthread_sigmask(SIG_BLOCK, &signals, &previous_);
}

TerminalSignalsBlocked::~TerminalSignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

}  // namespace telquel
