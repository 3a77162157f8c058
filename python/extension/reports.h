#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace telquel::python {

// Keeps a model's log and download progress until Python collects them. Copies share their contents.
class Reports {
 public:
  using Line = std::pair<bool, std::string>;                   // whether it is a warning, and its text
  using Progress = std::tuple<std::string, int64_t, int64_t>;  // a file, and its bytes done and in all

  Reporter reporter() const {
    return {.log = [state = state_](LogLevel level, std::string_view text) { state->log(level, text); },
            .progress = [state = state_](
                            std::string_view file, int64_t done,
                            int64_t total) { state->progress({escape_controls(file), done, total}); }};
  }

  // Only the latest progress of each file is kept.
  std::pair<std::vector<Line>, std::vector<Progress>> take() {
    const std::lock_guard lock(state_->mutex);
    return {std::exchange(state_->lines, {}), std::exchange(state_->files, {})};
  }

  void cancel_downloads() {
    const std::lock_guard lock(state_->mutex);
    state_->cancelled = true;
  }

 private:
  struct State {
    void log(LogLevel level, std::string_view text) {
      const std::lock_guard lock(mutex);
      lines.emplace_back(level == LogLevel::kWarning, escape_controls(text));
    }

    void progress(Progress latest) {
      const std::lock_guard lock(mutex);
      if (cancelled) fail(ErrorCode::kCancelled, "the download was cancelled");
      if (!files.empty() && std::get<0>(files.back()) == std::get<0>(latest)) files.pop_back();
      files.push_back(std::move(latest));
    }

    std::mutex mutex;
    std::vector<Line> lines;
    std::vector<Progress> files;
    bool cancelled = false;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace telquel::python
