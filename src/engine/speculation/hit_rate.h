#pragma once

namespace telquel {

// An acceptance rate: the chance that the next guess is right. It starts from a prior belief, and follows the
// last few dozen guesses.
class HitRate {
 public:
  explicit HitRate(double belief) : belief_(belief) {}

  double chance() const { return (hits_ + kWeightOfBelief * belief_) / (guesses_ + kWeightOfBelief); }

  void record(bool hit) {
    fade(1.0 / 64);
    hits_ += hit ? 1 : 0;
    guesses_ += 1;
  }

  // Forgets this share of what was seen.
  void fade(double share) {
    hits_ *= 1 - share;
    guesses_ *= 1 - share;
  }

 private:
  static constexpr double kWeightOfBelief = 4;  // in guesses

  double belief_;
  double hits_ = 0;
  double guesses_ = 0;
};

}  // namespace telquel
