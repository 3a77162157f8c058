#include <algorithm>
#include <utility>

#include "base/error.h"
#include "verify/coverage.h"
#include "verify/picks.h"
#include "verify/verify.h"

namespace telquel::verify {
namespace {

// The factor by which the error of a single rounding may be amplified through a whole model.
constexpr double kGrowth = 150;
constexpr double kSensitivity = 3;  // the factor of extra error allowed at a few sensitive positions
constexpr double kGrowthFromMatrixInputs = 20;
constexpr double kLoosestDiffShare = 0.75;
constexpr double kAngleDrift = 2e-7;  // RoPE's rounding error, per position
constexpr double kLogitHeadroom = 4;  // a safety factor on the rounding error of the stored logits

class Diff {
 public:
  Diff(const Trace& checked, const Trace& reference, std::optional<double> tolerance)
      : checked_(checked),
        reference_(reference),
        given_tolerance_(tolerance),
        result_{.checked = side_of(checked), .reference = side_of(reference)} {
    for (const Trace* trace : {&checked, &reference}) {
      if (trace->arithmetic || tolerance) continue;
      result_.notes.push_back(
          fmt::format("{} does not show its precision, so it is taken to be bf16; "
                      "--precision says otherwise.",
                      trace->name));
    }
  }

  Comparison run() {
    check_same_model();
    align();
    const Rounding rounding = rounding_between(result_.checked.arithmetic, result_.reference.arithmetic);
    tolerance_ = given_tolerance_.value_or(std::min(
        kLoosestDiffShare, kGrowth * rounding.anywhere + kGrowthFromMatrixInputs * rounding.matrix_inputs +
                               kAngleDrift * static_cast<double>(end_)));
    std::vector<std::string> unchecked;
    for (const TracedTap& tap : checked_.taps) {
      const TracedTap* other = reference_.find(tap.name);
      if (other == nullptr) {
        unchecked.push_back(tap.name);
        continue;
      }
      const size_t count = result_.findings.size();
      compare_tap(tap, *other);
      if (result_.findings.size() > count) result_.findings[count].unchecked = std::exchange(unchecked, {});
    }
    compare_logits(std::move(unchecked));
    checked_.bytes.require_unchanged();
    reference_.bytes.require_unchanged();
    conclude();
    list_gaps(checked_, reference_, result_);
    return std::move(result_);
  }

 private:
  static Side side_of(const Trace& trace) {
    return {trace.name, trace.producer, trace.arithmetic.value_or(Arithmetic::kBf16)};
  }

  void check_same_model() const {
    const auto check = [&](const TracedTap& ours, const TracedTap* theirs) {
      if (theirs == nullptr || !ours.values || !theirs->values || ours.values->width == theirs->values->width)
        return;
      fail(ErrorCode::kInvalidArgument,
           "{} and {} are from different models: {} is {} wide in one, and {} in the other", checked_.name,
           reference_.name, quote(ours.name), ours.values->width, theirs->values->width);
    };
    if (checked_.logits && reference_.logits) check(*checked_.logits, &*reference_.logits);
    if (!checked_.taps.empty()) check(checked_.taps[0], reference_.find(checked_.taps[0].name));
  }

  // Finds the common prefix of the two traces' token ids, since only those positions can be compared.
  void align() {
    const Sequence& ours = checked_.sequence;
    const Sequence& theirs = reference_.sequence;
    if (ours.text && ours.text == theirs.text && ours.add_special_tokens == theirs.add_special_tokens) {
      result_.tokenization = compare_ids(std::span(ours.ids).first(ours.prompt_tokens),
                                         std::span(theirs.ids).first(theirs.prompt_tokens));
    }
    const Tokenization all = compare_ids(ours.ids, theirs.ids);
    end_ = all.first_difference.value_or(std::ssize(ours.ids));
    result_.ids.assign(ours.ids.begin(), ours.ids.begin() + end_);
    if (!all.first_difference || !result_.tokenizes_alike()) return;
    if (!all.checked || !all.reference) {
      result_.notes.push_back(
          fmt::format("One file ends after {} tokens, so only those are compared.", end_));
    } else if (end_ < std::min(ours.prompt_tokens, theirs.prompt_tokens)) {
      fail(ErrorCode::kInvalidArgument,
           "{} and {} are of different prompts: token {} is {} in one, and {} in the other", checked_.name,
           reference_.name, end_, *all.checked, *all.reference);
    } else {
      result_.notes.push_back(
          fmt::format("The replies part at position {}, so only those before it are compared.", end_));
    }
  }

  void for_shared_rows(const TracedTap& ours, const TracedTap& theirs, const auto& visit) const {
    for (int64_t row = 0; row < std::ssize(ours.positions) && ours.positions[row] < end_; ++row) {
      if (const std::optional<int64_t> other = theirs.row_at(ours.positions[row]))
        visit(ours.positions[row], row, *other);
    }
  }

  void keep(Finding finding) {
    if (finding.samples.empty()) return;
    if (!given_tolerance_ && finding.measure != Finding::kPicks &&
        !finding.mostly_exceeds(finding.tolerance)) {
      finding.tolerance *= kSensitivity;
      if (finding.measure == Finding::kValues)
        finding.tolerance = std::min(finding.tolerance, kLoosestDiffShare);
    }
    result_.findings.push_back(std::move(finding));
  }

  void compare_tap(const TracedTap& ours, const TracedTap& theirs) {
    Finding values{ours.name, "", layer_of(ours.name), Finding::kValues, tolerance_};
    values.least_length = theirs.least_length();
    if (ours.picks && theirs.picks) return compare_picks(ours, theirs, std::move(values));
    for_shared_rows(ours, theirs, [&](int64_t position, int64_t row, int64_t other) {
      if (ours.picks || theirs.picks)
        return values.add_misfit(position, "one side has picks here, and the other has values");
      if (ours.values->width != theirs.values->width)
        return values.add_misfit(position, describe_widths(ours.values->width, theirs.values->width));
      values.add_values(position, ours.values->row(row), theirs.values->row(other));
    });
    keep(std::move(values));
  }

  void compare_picks(const TracedTap& ours, const TracedTap& theirs, Finding weights) {
    Finding picks = weights;
    picks.measure = Finding::kPicks;
    const auto picks_of = [](const TracedTap& tap, int64_t row) {
      return Picks(tap.picks->row(row), tap.values ? tap.values->row(row) : std::vector<float>());
    };
    std::optional<int64_t> first_flip;
    for_shared_rows(ours, theirs, [&](int64_t position, int64_t row, int64_t other) {
      const Picks a = picks_of(ours, row);
      const Picks b = picks_of(theirs, other);
      double margin = (ours.margins || theirs.margins) && a.chosen.size() == b.chosen.size() ? 0 : HUGE_VAL;
      for (const auto& [tap, index] : {std::pair(&ours, row), std::pair(&theirs, other)}) {
        const double own = tap->margins ? tap->margins->row(index)[0] : 0;
        if (std::isnan(own) || own > margin) margin = own;
      }
      if (picks.add_picks(position, a.chosen, b.chosen, margin)) {
        first_flip = first_flip.value_or(position);
      } else if (ours.values && theirs.values) {
        weights.add_values(position, a.weights, b.weights);
      }
    });
    // If the two sides broke a near tie between experts or keys differently, their later values may differ by
    // any amount although both are correct. So the comparison ends at that position.
    if (first_flip && !picks.diverges() && result_.first_divergence() == nullptr) {
      end_ = *first_flip;
      last_flip_ = fmt::format("near tie went two ways in {} at position {}", quote(ours.name), end_);
    }
    keep(std::move(picks));
    keep(std::move(weights));
  }

  void compare_logits(std::vector<std::string> unchecked) {
    Finding finding{std::string(kLogits), "", -1, Finding::kLogprobs, 0, std::move(unchecked)};
    double largest = 0;
    for (int64_t position = 0; position < end_ && checked_.has_predictions(); ++position) {
      const std::optional<Distribution> theirs = reference_.prediction(position);
      const std::optional<Distribution> ours = theirs ? checked_.prediction(position) : std::nullopt;
      if (!ours) continue;
      result_.add_prediction(finding, position, *ours, *theirs);
      if (theirs->is_finite()) largest = std::max(largest, theirs->logit_size());
    }
    // If a file's precision is unknown, its logits were not rounded to 16 bits (see infer_arithmetic() in
    // oracle.cc), so they count as f32.
    const Rounding stored = rounding_between(checked_.arithmetic.value_or(Arithmetic::kF32),
                                             reference_.arithmetic.value_or(Arithmetic::kF32));
    finding.tolerance = given_tolerance_.value_or(tolerance_ + kLogitHeadroom * stored.anywhere * largest);
    keep(std::move(finding));
  }

  void conclude() {
    if (!last_flip_.empty()) {
      if (result_.predictions.empty() && result_.matches()) {
        fail(ErrorCode::kInvalidArgument,
             "the files agree until a {}, and no logits come before that; `telquel verify` forces one file's "
             "picks",
             last_flip_);
      }
      result_.notes.push_back(
          fmt::format("A {}, so later taps are compared only before that position. "
                      "`telquel verify` forces the picks instead.",
                      last_flip_));
    }
    if (result_.findings.empty() && result_.matches()) {
      fail(ErrorCode::kInvalidArgument, "{} and {} have no taps or logits at the same positions",
           checked_.name, reference_.name);
    }
    result_.require_substance();
    if (result_.predictions.empty()) result_.notes.emplace_back("The files have no logits in common.");
  }

  const Trace& checked_;
  const Trace& reference_;
  std::optional<double> given_tolerance_;
  Comparison result_;
  int64_t end_ = 0;  // the end of the positions that can be compared
  double tolerance_ = 0;
  std::string last_flip_;
};

}  // namespace

Comparison diff_traces(const Trace& checked, const Trace& reference, std::optional<double> tolerance) {
  return Diff(checked, reference, tolerance).run();
}

}  // namespace telquel::verify
