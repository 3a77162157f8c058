#pragma once

#include <optional>

#include "base/stopwatch.h"
#include "cli/flags.h"
#include "telquel/model.h"

namespace telquel::cli {

// Times a run: the closing line, --bench, --trace and --timeout-seconds.
class Timing {
 public:
  void declare(Flags& flags);

  bool replaces_text() const { return bench_; }
  bool times_steps() const;

  void start(const Model& model, int64_t prompt_size, GenerateOptions& options);
  void end_prefill();
  // The clock runs, and the timeout applies, only between these: not while output is written.
  void resume();
  void pause();
  void count_decode_step() { ++decode_steps_; }
  void finish(int64_t generated, std::string_view remark) const;

 private:
  bool bench_ = false;
  bool trace_ = false;
  std::optional<double> timeout_seconds_;
  int64_t prompt_size_ = 0;
  int64_t decode_steps_ = 0;
  Stopwatch clock_;
  double prefill_seconds_ = 0;
  double decode_seconds_ = 0;
};

}  // namespace telquel::cli
