#include "cli/run/timing.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/os/process.h"
#include "cli/terminal.h"

namespace telquel::cli {

void Timing::declare(Flags& flags) {
  reports_.declare(flags);
  flags.number("--timeout-seconds", timeout_seconds_, 0, 1e9,
               "Fail if the prompt or one token takes longer; 0 is off");
}

void Timing::start(const Model& model, int64_t prompt_size, GenerateOptions& options) {
  prompt_size_ = prompt_size;
  reports_.start(model, prompt_size, options);
}

void Timing::resume() {
  clock_.lap();
  if (timeout_seconds_ > 0)
    set_deadline(*timeout_seconds_, "telquel: error: a step took longer than --timeout-seconds\n");
}

void Timing::pause() {
  if (timeout_seconds_ > 0) clear_deadline();
  decode_seconds_ += clock_.lap();
}

void Timing::end_prefill() {
  prefill_seconds_ = std::exchange(decode_seconds_, 0);
  reports_.end_prefill(prefill_seconds_);
}

void Timing::finish(int64_t generated, std::string_view remark) const {
  if (reports_.bench())
    return TimingReports::print_bench({prefill_seconds_, decode_seconds_, decode_steps_, generated});
  const double decode_rate = static_cast<double>(decode_steps_) / std::max(decode_seconds_, 1e-9);
  report_info(fmt::format("read {} {} at {:.1f}/s, generated {}{}{}", prompt_size_,
                          prompt_size_ == 1 ? "token" : "tokens",
                          static_cast<double>(prompt_size_) / prefill_seconds_, generated,
                          decode_steps_ > 0 ? fmt::format(" at {:.1f}/s", decode_rate) : "", remark));
}

}  // namespace telquel::cli
