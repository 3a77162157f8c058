#pragma once

#include <span>
#include <vector>

#include "verify/stepper.h"

// A *pick* is one of the experts or keys that a token chooses by their scores.

namespace telquel::verify {

// One row's picks in ascending order, so that two engines' can be compared.
struct Picks {
  std::vector<float> chosen;   // without the -1 that stands for none
  std::vector<float> weights;  // of each, or empty

  Picks(std::span<const float> numbers, std::span<const float> their_weights);
};

// Works out again the scores that a Route or SelectKeys node ranks, which no back end gives out.
class PickScorer {
 public:
  // Keeps the values that it reads. `node` may be one that is not in the program yet.
  PickScorer(Program& program, const Node& node);

  // Call it for every position, in order. The scores are empty where there is nothing to choose.
  std::vector<double> next(const Stepper& stepper, int64_t position, int copy = 0);

 private:
  std::vector<double> score_keys(const Stepper& stepper, int64_t position, int copy);

  Node node_;
  ValueId key_ = kNoValue;
  std::vector<std::vector<float>> keys_;
};

// The lowest score among `chosen` less the highest among the others, as a share of the largest magnitude. It
// is negative if these are not the best, and infinite without scores.
double margin_of(std::span<const float> chosen, std::span<const double> scores);

// The most that a score differs between two runs, on the same scale.
double score_change(std::span<const double> scores, std::span<const double> others);

}  // namespace telquel::verify
