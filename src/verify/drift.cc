#include "verify/drift.h"

#include <algorithm>
#include <numeric>

namespace telquel::verify {
namespace {

// Caps on the tolerance, as a relative error and in nats. Even unrelated rows differ by little more than
// this, so a tolerance may exceed its cap only if the measured drift is itself close to the cap.
constexpr double kLoosestShare = 0.75;
constexpr double kLoosestNats = 2;
constexpr double kLeastHeadroom = 3;

}  // namespace

double Drift::tolerance_for(const Finding& finding, double least, double headroom) const {
  if (drifts_.empty()) return headroom * least;
  std::vector<float> drifts = drifts_;
  const auto median = drifts.begin() + (std::ssize(drifts) - 1) / 2;
  std::ranges::nth_element(drifts, median);
  const double typical = headroom * std::max<double>(*median, least);
  if (finding.mostly_exceeds(typical)) return typical;
  const double most = std::max<double>(std::ranges::max(drifts_), least);
  const double loosest = finding.measure == Finding::kLogprobs ? kLoosestNats : kLoosestShare;
  return std::min(headroom * most, std::max(loosest, kLeastHeadroom * most));
}

double Drift::mean() const {
  return std::reduce(drifts_.begin(), drifts_.end(), 0.0) /
         static_cast<double>(std::max<size_t>(drifts_.size(), 1));
}

}  // namespace telquel::verify
