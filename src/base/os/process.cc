#include "base/os/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <string_view>
#include <utility>

#include "base/os/file.h"

namespace telquel {
namespace {

[[noreturn]] void exit_saying(std::string_view message, int status) {
  OutputFile::remove_unfinished();
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, message.data(), message.size());
  ::_exit(status);
}

std::atomic<const char*> deadline_message = "";
std::atomic<const char*> interrupt_message = "\n";
std::atomic<int> failure_status = 1;

void set_timer(int64_t microseconds) {
  const itimerval timer{{}, {microseconds / 1'000'000, microseconds % 1'000'000}};
  ::setitimer(ITIMER_REAL, &timer, nullptr);
}

}  // namespace

void set_deadline(double seconds, const char* message) {
  deadline_message = message;
  struct sigaction action{};
  action.sa_handler = [](int) { exit_saying(deadline_message.load(), 1); };
  ::sigaction(SIGALRM, &action, nullptr);
  set_timer(static_cast<int64_t>(std::ceil(seconds * 1e6)));
}

void clear_deadline() { set_timer(0); }

void set_interrupt_message(const char* message) { interrupt_message = message; }

bool is_terminal(std::FILE* stream) { return ::isatty(::fileno(stream)) != 0; }

void prepare_output() {
  // Open /dev/null on any standard descriptor that is closed. Otherwise the next file to be opened would get
  // that number, and could be overwritten. The modes make reading a closed standard input and writing a
  // closed standard output still fail.
  for (const auto& [fd, flags] :
       {std::pair(STDIN_FILENO, O_WRONLY), {STDOUT_FILENO, O_RDONLY}, {STDERR_FILENO, O_WRONLY}}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", flags);
  }
  std::signal(SIGPIPE, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
}

void raise_open_file_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void share_heap_if_address_space_is_limited() {
#ifdef M_ARENA_MAX
  rlimit limit{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started
  if (::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) ::mallopt(M_ARENA_MAX, 1);
#endif
}

void lower_thread_priority(int niceness) {
  const auto thread = static_cast<id_t>(::gettid());  // on Linux, each thread has its own niceness
  ::setpriority(PRIO_PROCESS, thread, ::getpriority(PRIO_PROCESS, thread) + niceness);
}

std::string copy_to_memory(std::string_view bytes) {
  const int fd = ::memfd_create("telquel", MFD_CLOEXEC);
  if (fd < 0) fail_with_errno("create", "a file in memory");
  std::string path = "/dev/fd/" + std::to_string(fd);
  Descriptor(path, O_WRONLY).write(bytes);
  return path;
}

void install_exit_handlers(int failure) {
  failure_status = failure;
  struct sigaction action{};
  action.sa_handler = [](int) { exit_saying(interrupt_message.load(), 130); };
  ::sigaction(SIGINT, &action, nullptr);
  action.sa_handler = [](int) {
    exit_saying("telquel: error: a model file was cut short or became unreadable while in use\n",
                failure_status);
  };
  ::sigaction(SIGBUS, &action, nullptr);

  // With SA_NODEFER, raise() in the handler ends the process at once by the signal's default action. PID 1 of
  // a container ignores default actions, so there the handler falls through to _exit().
  action.sa_flags = SA_NODEFER | SA_RESTART;
  action.sa_handler = [](int signal) {
    // A second signal must not end the process before the files are removed. GNU timeout sends two.
    static std::atomic_flag is_ending;
    if (is_ending.test_and_set()) return;
    OutputFile::remove_unfinished();
    std::signal(signal, SIG_DFL);
    ::raise(signal);
    ::_exit(128 + signal);
  };
  for (const int signal : {SIGHUP, SIGPIPE, SIGQUIT, SIGTERM}) {
    struct sigaction inherited{};  // an ignored signal stays ignored, as SIGHUP does under nohup
    if (::sigaction(signal, nullptr, &inherited) == 0 && inherited.sa_handler == SIG_DFL)
      ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace telquel
