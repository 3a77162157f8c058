#pragma once

#include <vector>

#include "verify/comparison.h"

namespace telquel::verify {

// A verification runs two copies of the sequence. The plain one is compared with the reference. In the
// disturbed one every value is changed at random, by as much as the two sides' rounding would.
enum Copy { kPlain, kDisturbed, kCopies };

// How far the copies drift apart in one tap. That is what rounding can do to it, in this model and on these
// tokens, and so what its tolerance comes from.
class Drift {
 public:
  // A drift that is not finite comes of values that are not, and those fail by themselves.
  void add(double drift) {
    if (std::isfinite(drift)) drifts_.push_back(static_cast<float>(drift));
  }

  // `least` stands in for any smaller drift.
  double tolerance_for(const Finding& finding, double least) const;

 private:
  std::vector<float> drifts_;
};

}  // namespace telquel::verify
