#pragma once

#include <cstdint>

#include "cli/flags.h"
#include "telquel/model.h"

namespace telquel::cli {

// --bench and --trace of `run`, which print timings in the form that devstral_rdna4.py did.
class TimingReports {
 public:
  void declare(Flags& flags);

  bool bench() const { return bench_; }
  bool trace() const;  // also true with DEVSTRAL_TRACE=1

  // With --trace, this sets options.on_step.
  void start(const Model& model, int64_t prompt_size, GenerateOptions& options) const;
  void end_prefill(double seconds) const;

  struct Totals {
    double prefill_seconds;
    double decode_seconds;
    int64_t decode_steps;
    int64_t generated;
  };
  static void print_bench(const Totals& totals);

 private:
  bool bench_ = false;
  bool trace_ = false;
};

}  // namespace telquel::cli
