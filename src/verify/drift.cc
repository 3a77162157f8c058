#include "verify/drift.h"

#include <algorithm>

namespace telquel::verify {
namespace {

constexpr double kHeadroom = 5;

// Unrelated rows exceed these, so a tolerance passes them only where the drift itself comes close.
constexpr double kLoosestShare = 0.75;
constexpr double kLoosestNats = 2;
constexpr double kLeastHeadroom = 2;

// Fewer positions than this have no steady median.
constexpr size_t kEnoughPositions = 8;

double median_of(std::vector<float> numbers) {
  const auto middle = numbers.begin() + (std::ssize(numbers) - 1) / 2;
  std::ranges::nth_element(numbers, middle);
  return *middle;
}

}  // namespace

double Drift::tolerance_for(const Finding& finding, double least) const {
  if (drifts_.empty()) return kHeadroom * least;
  // A few sensitive positions must not hide a fault that shows at most of the others.
  if (finding.samples.size() >= kEnoughPositions) {
    std::vector<float> errors;
    for (const Finding::Sample& sample : finding.samples) errors.push_back(sample.error);
    const double typical = kHeadroom * std::max(median_of(drifts_), least);
    if (median_of(std::move(errors)) > typical) return typical;
  }
  const double most = std::max<double>(std::ranges::max(drifts_), least);
  const double loosest = finding.measure == Finding::kLogprobs ? kLoosestNats : kLoosestShare;
  return std::min(kHeadroom * most, std::max(loosest, kLeastHeadroom * most));
}

}  // namespace telquel::verify
