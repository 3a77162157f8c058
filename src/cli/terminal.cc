#include "cli/terminal.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/os/file.h"
#include "base/os/machine.h"
#include "base/os/process.h"
#include "base/stopwatch.h"
#include "base/utf8.h"

namespace telquel::cli {
namespace {

// On a terminal this first erases the line, where a progress bar may be.
void report(std::string_view kind, std::string_view message) {
  print_to(stderr, fmt::format("{}telquel: {}{}\n", is_terminal(stderr) ? "\r\x1b[K" : "", kind,
                               escape_controls(message)));
}

// A progress bar that redraws one line on a terminal. If standard error is not a terminal, it prints a new
// line every 10 seconds instead, and only for large jobs.
class ProgressBar {
 public:
  using Amount = std::string (*)(int64_t);

  ProgressBar(Amount amount, int label_width, int64_t smallest_logged)
      : amount_(amount), label_width_(label_width), smallest_logged_(smallest_logged) {}

  void operator()(std::string_view file, int64_t done, int64_t total) {
    if (file != file_) {
      file_ = file;
      first_done_ = done;
      started_ = {};
    }
    const bool redraws = is_terminal(stderr);
    if (!redraws && total < smallest_logged_) return;
    if (done < total && since_shown_.seconds() < (redraws ? 0.1 : 10)) return;
    since_shown_ = {};

    const int64_t percent = std::clamp<int64_t>(100 * done / std::max<int64_t>(total, 1), 0, 100);
    const double rate = static_cast<double>(done - first_done_) / std::max(started_.seconds(), 1e-3);
    const std::string line = fmt::format("{:<{}.28} [{:<16}] {:3}% of {}, {}/s", escape_controls(file),
                                         label_width_, std::string(percent * 16 / 100, '='), percent,
                                         amount_(total), amount_(static_cast<int64_t>(rate)));
    print_to(stderr, redraws ? fmt::format("\r{}\x1b[K{}", line, done < total ? "" : "\n") : line + "\n");
  }

 private:
  Amount amount_;
  int label_width_;
  int64_t smallest_logged_;
  std::string file_;
  int64_t first_done_ = 0;
  Stopwatch started_;
  Stopwatch since_shown_;
};

}  // namespace

void print_to(std::FILE* stream, std::string_view text) {
  if (text.empty()) return;
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  if (!written && stream == stdout) fail_with_errno("write", "standard output");
}

void print_untrusted(std::string_view text) {
  print_to(stdout, is_terminal(stdout) ? escape_controls(text, "\n\t") : std::string(text));
}

void report_info(std::string_view message) { report("", message); }
void report_warning(std::string_view message) { report("warning: ", message); }
void report_error(std::string_view message) { report("error: ", message); }

void report_out_of_memory() {
  report_error(fmt::format(
      "out of memory: the machine, the cgroup and `ulimit -v` allow {}; raise that, or use a shorter input",
      format_bytes(memory_limit())));
}

void log_only_warnings(LogLevel level, std::string_view message) {
  if (level == LogLevel::kWarning) report_warning(message);
}

Reporter terminal_reporter() {
  const auto log = [](LogLevel level, std::string_view message) {
    level == LogLevel::kWarning ? report_warning(message) : report_info(message);
  };
  return {log, ProgressBar(format_bytes, 28, 10'000'000)};
}

std::function<void(int64_t, int64_t)> token_progress(const std::string& label) {
  ProgressBar bar([](int64_t count) { return fmt::format("{} tokens", count); }, 1, 1000);
  return [bar, label](int64_t done, int64_t total) mutable { bar(label, done, total); };
}

}  // namespace telquel::cli
