#pragma once

#include "verify/drift.h"
#include "verify/picks.h"
#include "verify/taps.h"

namespace telquel::verify {

// Verifies one tap: feeds noise or the reference's rows into the program at that value, and collects its
// errors.
class TapCheck {
 public:
  // `traced` is the reference's tap, if it has one. `noise` is the relative size of the disturbance.
  TapCheck(Tap tap, const TracedTap* traced, double noise);

  // Appends the tap's node to `program`, and those that disturb or replace its result, which take their rows
  // from new entries of `inputs`. Returns the value for later nodes to read.
  ValueId emit(Program& program, Node node, int64_t tokens, bool isolate,
               std::vector<std::vector<float>>& inputs);

  // Call feed() before the step that computes these positions, and compare() after it.
  void feed(int64_t first, int64_t count, std::vector<std::vector<float>>& inputs) const;
  void compare(const Stepper& stepper, int64_t first, int64_t count);
  void compare_logits(const Stepper& stepper, int64_t position, const Distribution& reference,
                      Comparison& comparison);

  // The findings for the tap's picks and its values, with their tolerances. One with no samples is left out.
  std::vector<Finding> findings() const;

  // Starts another run of the sequence, with new noise. Later rounds add only to the drifts, not to the
  // errors.
  void next_round() { ++round_; }

  const Tap& tap() const { return tap_; }
  bool is_forced() const { return forced_; }

 private:
  struct Feed {
    enum Kind { kFactors, kValues, kPicks };
    Kind kind;
    size_t slot;
  };

  bool check_fit(const Program& program, const Node& node);
  bool check_picks(const Program& program, const Node& node);
  std::optional<Picks> traced_picks(int64_t position) const;
  std::vector<float> row_to_feed(Feed::Kind kind, int64_t position) const;
  void disturb(std::span<float> row, int64_t position) const;
  void compare_picks(const Stepper& stepper, int64_t position);
  void compare_values(const Stepper& stepper, int64_t position, std::span<const float> reference);

  Tap tap_;
  const TracedTap* traced_;
  double noise_;
  int round_ = 0;
  bool turns_ = false;
  bool forced_ = false;
  ValueId result_;  // the tap's value, recomputed with the reference's picks if those are forced
  std::vector<Feed> feeds_;
  std::vector<PickScorer> scorers_;  // indexed by Copy

  Finding values_;
  Finding picks_;
  Drift value_drift_;
  Drift score_drift_;
};

}  // namespace telquel::verify
