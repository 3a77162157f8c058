#pragma once

namespace telquel {

// Estimates an acceptance rate: the probability that the next draft token is right. The estimate starts from
// the prior `belief`, and is a moving average over the last few dozen tokens.
class HitRate {
 public:
  explicit HitRate(double belief) : belief_(belief) {}

  double chance() const { return (hits_ + kWeightOfBelief * belief_) / (guesses_ + kWeightOfBelief); }

  void record(bool hit) {
    fade(1.0 / 64);
    hits_ += hit ? 1 : 0;
    guesses_ += 1;
  }

  // Discounts the past observations by `share`, which moves the estimate towards the prior.
  void fade(double share) {
    hits_ *= 1 - share;
    guesses_ *= 1 - share;
  }

 private:
  static constexpr double kWeightOfBelief = 4;  // the prior counts as this many observations

  double belief_;
  double hits_ = 0;
  double guesses_ = 0;
};

}  // namespace telquel
