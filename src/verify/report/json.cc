#include <array>
#include <nlohmann/json.hpp>

#include "verify/report/report.h"

namespace telquel::verify {
namespace {

using Object = nlohmann::ordered_json;

constexpr int kVersion = 1;

template <class T>
Object or_null(const std::optional<T>& value) {
  return value ? Object(*value) : Object();
}

Object to_object(const Side& side) {
  return {{"name", side.name}, {"description", side.description}, {"precision", name_of(side.arithmetic)}};
}

// An error that is not finite is written as null.
Object to_object(const Finding& finding) {
  constexpr auto kMeasures = std::to_array({"values", "picks", "logprobs"});
  const std::optional<Finding::Sample> first = finding.first_excess();
  Object object{{"tap", finding.tap},
                {"layer", finding.layer >= 0 ? Object(finding.layer) : Object()},
                {"op", finding.op.empty() ? Object() : Object(finding.op)},
                {"measure", kMeasures[finding.measure]},
                {"position", first ? Object(first->position) : Object()},
                {"positions", finding.samples.size()},
                {"mean_error", finding.mean_error()},
                {"worst_error", finding.worst.error},
                {"worst_position", finding.worst.position},
                {"tolerance", finding.tolerance}};
  if (finding.measure == Finding::kPicks) object["flips"] = finding.flips;
  return object;
}

}  // namespace

std::string json_report(const Comparison& comparison) {
  Object report{{"version", kVersion},
                {"match", comparison.matches()},
                {"forced", comparison.forced},
                {"first_divergence", nullptr},
                {"known_causes", comparison.known_causes},
                {"not_checked", comparison.not_checked},
                {"hashed_files", comparison.hashed_files},
                {"warnings", comparison.warnings},
                {"checked", to_object(comparison.checked)},
                {"reference", to_object(comparison.reference)},
                {"tokens", comparison.ids.size()},
                {"isolated", comparison.isolated},
                {"tokenization", nullptr},
                {"predictions", nullptr},
                {"notes", comparison.notes},
                {"taps", Object::array()}};
  if (const Finding* first = comparison.first_divergence()) {
    Object& divergence = report["first_divergence"] = to_object(*first);
    divergence["detail"] = first->detail;
    divergence["unchecked"] = first->unchecked;
  }
  if (const std::optional<Tokenization>& ids = comparison.tokenization) {
    report["tokenization"] = {{"match", comparison.tokenizes_alike()},
                              {"position", or_null(ids->first_difference)},
                              {"checked", or_null(ids->checked)},
                              {"reference", or_null(ids->reference)}};
  }
  if (!comparison.predictions.empty()) {
    const PredictionSummary summary = comparison.summary();
    report["predictions"] = {{"positions", comparison.predictions.size()},
                             {"mean_kl", summary.mean_kl},
                             {"worst_kl", summary.most_kl},
                             {"top1_agreement", summary.agreement}};
  }
  for (const Finding& finding : comparison.findings) report["taps"].push_back(to_object(finding));
  return report.dump(2, ' ', /*ensure_ascii=*/true, Object::error_handler_t::replace) + "\n";
}

}  // namespace telquel::verify
