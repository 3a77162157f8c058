#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/tokenizer.h"
#include "verify/trace.h"

// The result of comparing a *checked* side with a *reference*.

namespace telquel::verify {

// |a - b| / max(|a|, |b|, least), where |x| is the Euclidean norm. Infinite if a number is not finite.
double relative_error(std::span<const float> a, std::span<const float> b, double least = 0);

// One tap's errors.
struct Finding {
  enum Measure {
    kValues,    // relative_error
    kPicks,     // where the picks differ, how far they were from a tie; see margin_of()
    kLogprobs,  // logprob_error
  };
  struct Sample {
    int32_t position;
    float error;
  };

  std::string tap;
  std::string op;  // empty if unknown
  int32_t layer;   // -1 before and after the layers
  Measure measure;
  double tolerance = 0;
  std::vector<std::string> unchecked;  // taps just before this one, which the reference lacks
  double least_length = 0;             // for relative_error

  std::vector<Sample> samples;  // by position
  Sample worst{-1, -1};         // the first sample with the largest error
  std::string detail;           // a description of the worst error
  int64_t flips = 0;            // positions whose picks differ

  // `describe` is called only for a new worst error.
  void add(int64_t position, double error, const auto& describe) {
    const Sample& sample = samples.emplace_back(
        Sample{static_cast<int32_t>(position), std::isnan(error) ? INFINITY : static_cast<float>(error)});
    if (sample.error <= worst.error) return;
    worst = sample;
    detail = describe();
  }
  void add_values(int64_t position, std::span<const float> checked, std::span<const float> reference);
  // Records an error of `margin` if the picks differ, and of 0 if not. Returns whether they differ.
  bool add_picks(int64_t position, std::span<const float> checked, std::span<const float> reference,
                 double margin);
  // Records an infinite error, for a tap that cannot be compared at all.
  void add_misfit(int64_t position, const std::string& reason);

  bool diverges() const { return worst.error > tolerance; }
  std::optional<Sample> first_excess() const;
  int64_t count_above(double error) const;
  // Whether the error is above `error` at most positions. Rounding may cause large errors at a few sensitive
  // positions, so only an error at most of them is held to the tighter tolerance.
  bool mostly_exceeds(double error) const {
    return samples.size() >= 8 && 2 * count_above(error) > std::ssize(samples);
  }
  double mean_error() const;
};

std::string describe_widths(int64_t checked, int64_t reference);

struct Prediction {
  int64_t position;
  double error;
  double kl;
  bool agrees;  // both sides have the same best token, or one tied with it
  std::vector<RankedToken> checked_best;
  std::vector<RankedToken> reference_best;
};

struct PredictionSummary {
  double mean_kl = 0;
  double most_kl = 0;
  double agreement = 0;  // the share of positions that agree
};

struct Side {
  std::string name;
  std::string description;
  Arithmetic arithmetic;
};

struct Tokenization {
  std::optional<int64_t> first_difference;
  std::optional<TokenId> checked;  // the id at the first difference; none if the ids have ended
  std::optional<TokenId> reference;
};

Tokenization compare_ids(std::span<const TokenId> checked, std::span<const TokenId> reference);

struct Comparison {
  Side checked;
  Side reference;
  std::vector<TokenId> ids;
  bool isolated = false;
  std::optional<Tokenization> tokenization;
  std::vector<Finding> findings;  // in the order of computing
  std::vector<Prediction> predictions;
  std::vector<std::string> notes;
  std::vector<std::string> not_checked;        // what a match does not prove; each follows "Not checked: "
  std::vector<std::string> known_causes;       // known reasons for a mismatch that is the reference's fault
  std::vector<std::string> hashed_files;       // the files that match the hub's hashes
  std::vector<std::string> warnings;           // from loading the model
  bool forced = false;                         // whether --force may have been needed to load it
  std::shared_ptr<const Tokenizer> tokenizer;  // may be null

  void add_prediction(Finding& finding, int64_t position, const Distribution& ours,
                      const Distribution& theirs);

  const Finding* first_divergence() const;
  bool tokenizes_alike() const { return !tokenization || !tokenization->first_difference; }
  bool matches() const { return first_divergence() == nullptr && tokenizes_alike(); }
  // Throws if the sides match but nothing of substance was compared: no logits, and no tap inside a layer.
  void require_substance() const;
  PredictionSummary summary() const;
};

}  // namespace telquel::verify
