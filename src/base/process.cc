#include "base/process.h"

#include <unistd.h>

#include <csignal>
#include <string_view>

namespace telquel {
namespace {

[[noreturn]] void exit_saying(std::string_view message, int status) {
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, message.data(), message.size());
  ::_exit(status);
}

}  // namespace

bool is_terminal(std::FILE* stream) { return ::isatty(::fileno(stream)) != 0; }

void install_exit_handlers() {
  struct sigaction action{};
  action.sa_handler = [](int) { exit_saying("\n", 130); };
  ::sigaction(SIGINT, &action, nullptr);
  action.sa_handler = [](int) {
    exit_saying("telquel: error: a model file was cut short or became unreadable while in use\n", 1);
  };
  ::sigaction(SIGBUS, &action, nullptr);
}

}  // namespace telquel
