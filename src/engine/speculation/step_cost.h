#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace telquel {

// How the time of a decoding step grows with its rows, for this model on this machine.
//
// Times drift with the depth and the machine's load, so only the ratio of two successive steps is believed.
// What is not measured again returns slowly to a hopeful first belief, so that one bad spell does not end
// drafting for good.
class StepCost {
 public:
  explicit StepCost(int64_t most_rows);

  // The time of `rows` rows, as a multiple of that of `fewer`.
  double ratio(int64_t rows, int64_t fewer) const;

  // A step in which `sequences` sequences did nothing but decode.
  void record(int64_t sequences, int64_t rows, double seconds);
  // Any other step.
  void interrupt() { last_seconds_ = 0; }

 private:
  // The logarithm of the factor by which one more row lengthens a step.
  struct Growth {
    double value;
    double variance;
  };

  static Growth first_belief(int64_t rows);
  void correct(int64_t rows, int64_t fewer, double measured_ratio);

  std::vector<Growth> growths_;  // [rows - 1]: from `rows` to one more
  int64_t last_sequences_ = 0;
  int64_t last_rows_ = 0;
  double last_seconds_ = 0;  // 0 if there is no step to compare the next with
};

struct DraftPlan {
  std::vector<int64_t> lengths;  // by sequence
  double gain = 1;               // expected tokens per second, as a multiple of those without drafts
};

// How much of each sequence's draft to check, within `spare_rows` in all. `chances` are those of Draft.
// Making each token of the longest draft costs `drafting`, in steps without drafts.
DraftPlan plan_drafts(std::span<const std::vector<double>> chances, int64_t spare_rows, const StepCost& cost,
                      double drafting);

}  // namespace telquel
