#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace telquel {

// Estimates how the time of a decode step grows with its rows, for this model on this machine.
//
// Times drift with the context's length and the machine's load, so only the ratio of two successive steps is
// used. An estimate that is not measured again drifts back to an optimistic prior, so that a few slow steps
// do not end drafting for good.
class StepCost {
 public:
  explicit StepCost(int64_t most_rows);

  // Returns the time of a step of `rows` rows, divided by that of a step of `fewer` rows.
  double ratio(int64_t rows, int64_t fewer) const;

  // Records the time of a step in which all `sequences` sequences were decoding.
  void record(int64_t sequences, int64_t rows, double seconds);
  // Records a step that was not pure decoding, so that the next step is not compared with an earlier one.
  void interrupt() { last_seconds_ = 0; }

 private:
  // The logarithm of the factor by which one more row lengthens a step.
  struct Growth {
    double value;
    double variance;
  };

  static Growth first_belief(int64_t rows);
  void correct(int64_t rows, int64_t fewer, double measured_ratio);

  std::vector<Growth> growths_;  // entry n - 1 is for going from n rows to n + 1
  int64_t last_sequences_ = 0;
  int64_t last_rows_ = 0;
  double last_seconds_ = 0;  // 0 if there is no step to compare the next with
};

struct DraftPlan {
  std::vector<int64_t> lengths;  // by sequence
  double gain = 1;               // expected tokens per second, as a multiple of those without drafts
};

// Chooses how many tokens of each sequence's draft to verify, within `spare_rows` in all. `chances` are a
// Drafter's forecasts, and `drafting` is its token_cost().
DraftPlan plan_drafts(std::span<const std::vector<double>> chances, int64_t spare_rows, const StepCost& cost,
                      double drafting);

}  // namespace telquel
