#pragma once

#include <span>
#include <vector>

#include "verify/stepper.h"

// A *pick* is one of the experts or keys that a token chooses by their scores.

namespace telquel::verify {

// One token's picks (its selected experts or keys), sorted so that two engines' picks can be compared.
struct Picks {
  std::vector<float> chosen;   // the selected indices, without any -1 padding
  std::vector<float> weights;  // one for each pick, or empty

  Picks(std::span<const float> numbers, std::span<const float> their_weights);
};

// Recomputes on the host the scores that a Route or SelectKeys node ranks, since no back end outputs them.
class PickScorer {
 public:
  // Marks the activations that next() reads as kept, so that they can be read back after a step. `node` need
  // not be in the program yet.
  PickScorer(Program& program, const Node& node);

  // Returns each candidate's score at `position`, or an empty list if there is nothing to choose from. Call
  // it for every position, in order.
  std::vector<double> next(const Stepper& stepper, int64_t position, int copy = 0);

 private:
  std::vector<double> score_keys(const Stepper& stepper, int64_t position, int copy);

  Node node_;
  ValueId key_ = kNoValue;
  std::vector<std::vector<float>> keys_;
};

// How far a top-k selection is from a tie: the lowest score among `chosen` minus the highest among the
// others, divided by the largest magnitude of any score. It is negative if `chosen` are not the best, and
// infinite if there are no scores.
double margin_of(std::span<const float> chosen, std::span<const double> scores);

// The largest change in a score between two runs, divided by the largest magnitude of any score.
double score_change(std::span<const double> scores, std::span<const double> others);

}  // namespace telquel::verify
