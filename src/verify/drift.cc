#include "verify/drift.h"

#include <algorithm>

namespace telquel::verify {
namespace {

constexpr double kHeadroom = 5;

// Caps on the tolerance, as a relative error and in nats. Even unrelated rows differ by little more than
// this, so a tolerance may exceed its cap only if the measured drift is itself close to the cap.
constexpr double kLoosestShare = 0.75;
constexpr double kLoosestNats = 2;
constexpr double kLeastHeadroom = 3;

}  // namespace

double Drift::tolerance_for(const Finding& finding, double least) const {
  if (drifts_.empty()) return kHeadroom * least;
  std::vector<float> drifts = drifts_;
  const auto median = drifts.begin() + (std::ssize(drifts) - 1) / 2;
  std::ranges::nth_element(drifts, median);
  const double typical = kHeadroom * std::max<double>(*median, least);
  if (finding.mostly_exceeds(typical)) return typical;
  const double most = std::max<double>(std::ranges::max(drifts_), least);
  const double loosest = finding.measure == Finding::kLogprobs ? kLoosestNats : kLoosestShare;
  return std::min(kHeadroom * most, std::max(loosest, kLeastHeadroom * most));
}

}  // namespace telquel::verify
