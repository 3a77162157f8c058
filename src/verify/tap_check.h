#pragma once

#include "verify/drift.h"
#include "verify/picks.h"
#include "verify/taps.h"

namespace telquel::verify {

// One tap under verification: what is fed in place of it, and what is found out about it.
class TapCheck {
 public:
  // `traced` is the reference's tap, if it has one. `noise` is the relative size of the disturbance.
  TapCheck(Tap tap, const TracedTap* traced, double noise);

  // Appends the tap's node to `program`, and those that disturb or replace its result, which take their rows
  // from new entries of `inputs`. Returns the value for later nodes to read.
  ValueId emit(Program& program, Node node, int64_t tokens, bool isolate,
               std::vector<std::vector<float>>& inputs);

  // Before and after the step that takes these positions.
  void feed(int64_t first, int64_t count, std::vector<std::vector<float>>& inputs) const;
  void compare(const Stepper& stepper, int64_t first, int64_t count);
  void compare_logits(const Stepper& stepper, int64_t position, const Distribution& reference,
                      Comparison& comparison);

  // Those that have something to say, with their tolerances.
  std::vector<Finding> findings() const;

  // For another run of the sequence, with other disturbances. It adds to the drifts alone.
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
  ValueId result_;  // with the reference's picks, where those are forced
  std::vector<Feed> feeds_;
  std::vector<PickScorer> scorers_;  // by copy

  Finding values_;
  Finding picks_;
  Drift value_drift_;
  Drift score_drift_;
};

}  // namespace telquel::verify
