#pragma once

#include <cmath>
#include <optional>
#include <string>

#include "verify/stepper.h"

namespace telquel::verify {

struct NamedModel {
  std::string name;
  ModelOptions options;
};

struct Windows {
  std::optional<int64_t> length;  // the tokens in a window, including any BOS
  std::optional<int64_t> stride;  // the tokens between the starts of consecutive windows
  int64_t most = INT64_MAX;
};

// The mean of a series, and its standard error.
class Mean {
 public:
  void add(double value);
  int64_t count() const { return count_; }
  double value() const { return mean_; }
  double error() const;

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;  // the sum of squared distances from the mean (Welford's method)
};

// Each mean is over the scored tokens, and losses and divergences are in nats.
struct Scores {
  int64_t window;
  int64_t stride;
  int64_t windows;
  Mean loss;

  // These are set only when there is a baseline.
  Mean baseline_loss;
  Mean added_loss;
  Mean kl;  // KL(baseline || model)
  Mean agreement;
  std::vector<float> kls;  // each token's KL divergence, ascending
};

// Scores the text for perplexity, in sliding windows. Each window starts with an empty cache, and with the
// BOS token if the model has one, and scores the tokens that no earlier window scored. `origin` names the
// text in messages.
Scores score_text(const NamedModel& model, const std::optional<NamedModel>& baseline, std::string_view text,
                  std::string_view origin, const Windows& windows, const Progress& progress);

}  // namespace telquel::verify
