#pragma once

#include <optional>

#include "base/stopwatch.h"
#include "cli/flags.h"
#include "cli/migrating/devstral/timing_reports.h"
#include "telquel/model.h"

namespace telquel::cli {

// Times the prefill and the decode steps of `run`, for its summary line, and enforces --timeout-seconds.
class Timing {
 public:
  void declare(Flags& flags);

  bool replaces_text() const { return reports_.bench(); }
  bool times_steps() const { return reports_.bench() || reports_.trace(); }

  void start(const Model& model, int64_t prompt_size, GenerateOptions& options);
  void end_prefill();
  // The clock runs, and the timeout applies, only from resume() to pause(). So writing output, which a
  // slow reader can block, is not counted.
  void resume();
  void pause();
  void count_decode_step() { ++decode_steps_; }
  void finish(int64_t generated, std::string_view remark) const;

 private:
  TimingReports reports_;
  std::optional<double> timeout_seconds_;
  int64_t prompt_size_ = 0;
  int64_t decode_steps_ = 0;
  Stopwatch clock_;
  double prefill_seconds_ = 0;
  double decode_seconds_ = 0;
};

}  // namespace telquel::cli
