#include "verify/coverage.h"

#include <algorithm>

#include "base/error.h"

namespace telquel::verify {
namespace {

constexpr std::string_view kReading =
    "that the model was read rightly (its config, its weights' names and encodings, and its tokenizer)";

void list_common_gaps(bool has_whole_logits, Comparison& comparison) {
  constexpr double kNoticeableNats = 0.05;
  std::vector<std::string>& gaps = comparison.not_checked;
  const std::vector<Finding>& findings = comparison.findings;
  const auto logits = std::ranges::find(findings, Finding::kLogprobs, &Finding::measure);
  if (logits == findings.end()) {
    if (!findings.empty())
      gaps.push_back(fmt::format("the logits, and everything after {}", findings.back().tap));
    return;
  }
  if (!has_whole_logits) gaps.emplace_back("the logits of tokens that an oracle file does not list");
  if (std::ssize(comparison.predictions) < std::ssize(comparison.ids))
    gaps.push_back(fmt::format("the logits at {} of the {} positions",
                               comparison.ids.size() - comparison.predictions.size(), comparison.ids.size()));
  if (logits->tolerance > kNoticeableNats) {
    gaps.push_back(fmt::format("a fault that moves the logits by less than {:.2g} nats{}{}",
                               logits->tolerance, findings.size() > 1 ? ", unless it shows in a tap" : "",
                               logits->expected_error ? "" : "; f32 on both sides is sharper"));
  }
}

// A sliding window, a block of compressed keys or the budget of block-sparse attention has no effect until
// the text is longer than it, so a short text does not test it.
std::string describe_unreached(const Program& program, int64_t tokens) {
  int64_t longest = 0;
  for (const PoolInfo& pool : program.pools) {
    if (pool.window < program.max_context) longest = std::max(longest, pool.window);
    longest = std::max(longest, pool.tokens_per_row - 1);
  }
  for (const Node& node : program.nodes) {
    if (const auto* attend = std::get_if<Attend>(&node.op); attend != nullptr && attend->block > 0)
      longest = std::max(longest, (program.values[node.inputs[1]].width + 1) * attend->block - 1);
  }
  return fmt::format("positions from {} on{}", tokens,
                     longest < tokens ? ""
                                      : fmt::format(", and so a window or block that takes more than {} "
                                                    "tokens to reach",
                                                    longest));
}

}  // namespace

void list_gaps(const Program& program, const ModelOptions& options, const Trace& reference,
               Comparison& comparison) {
  std::vector<std::string>& gaps = comparison.not_checked;
  if (reference.is_from_telquel()) {
    gaps.push_back(
        fmt::format("{}, as both sides are telquel's; give --against a trace from `python -m "
                    "telquel.reference`",
                    kReading));
  } else if (!reference.rankings.empty()) {
    gaps.push_back(fmt::format("{}, if it was telquel that wrote the oracle file", kReading));
  } else if (!comparison.tokenization) {
    gaps.emplace_back("the tokenizer, which takes a trace that was recorded from text");
  }
  if (!options.overrides.empty()) gaps.emplace_back("the model as published, as --set changes its config");
  if (options.layers)
    gaps.push_back(fmt::format("any layer after the first {}, as --layers asks", program.layers()));
  double loosest = 0;
  for (const Finding& finding : comparison.findings) {
    if (finding.expected_error && finding.measure == Finding::kValues)
      loosest = std::max(loosest, finding.tolerance);
  }
  if (loosest > 0) {
    gaps.push_back(fmt::format(
        "a fault in a quantised matrix that hides in its noise, where the tolerance is up to {:.2g}",
        loosest));
  }
  list_common_gaps(reference.rankings.empty(), comparison);
  if (const int64_t tokens = std::ssize(comparison.ids); tokens < program.max_context)
    gaps.push_back(describe_unreached(program, tokens));
  gaps.emplace_back("the chat template and the sampling settings");
}

void list_gaps(const Trace& checked, const Trace& reference, Comparison& comparison) {
  std::vector<std::string>& gaps = comparison.not_checked;
  if (std::error_code unknown; std::filesystem::equivalent(checked.name, reference.name, unknown)) {
    gaps.emplace_back("anything but that the numbers are finite, as both sides are the same file");
  } else if (checked.is_from_telquel() && reference.is_from_telquel()) {
    gaps.push_back(fmt::format("{}, as both sides are telquel's", kReading));
  }
  if (!comparison.tokenization) gaps.emplace_back("the tokenizers, as the files do not give the same text");
  for (const auto& sides : {std::pair(&checked, &reference), std::pair(&reference, &checked)}) {
    const int64_t alone = std::ranges::count_if(
        sides.first->taps, [&](const TracedTap& tap) { return sides.second->find(tap.name) == nullptr; });
    if (alone > 0) gaps.push_back(fmt::format("{} of the taps of {}", alone, sides.first->name));
  }
  list_common_gaps(checked.rankings.empty() && reference.rankings.empty(), comparison);
  if (comparison.ids.size() < std::max(checked.sequence.ids.size(), reference.sequence.ids.size()))
    gaps.push_back(fmt::format("positions from {} on, which the files do not share", comparison.ids.size()));
}

void require_same_depth(const Program& program, const Trace& reference, const Comparison& comparison) {
  if (!comparison.matches()) return;
  // The part of a tap's name before the layer number separates the model's layers from others, such as a
  // vision tower's.
  const auto stem = [](std::string_view name) {
    return name.substr(0, name.find(fmt::format(".{}", layer_of(name))));
  };
  const auto in_layer = std::ranges::find_if(comparison.findings, [](const Finding& finding) {
    return finding.layer >= 0 && layer_of(finding.tap) == finding.layer;
  });
  if (in_layer == comparison.findings.end()) return;
  for (const TracedTap& tap : reference.taps) {
    if (layer_of(tap.name) < program.layers() || !stem(tap.name).ends_with(stem(in_layer->tap))) continue;
    fail(ErrorCode::kInvalidArgument,
         "{} has the tap {}, but this model has only {} layers; to compare just those, give --layers {}",
         reference.name, quote(tap.name), program.layers(), program.layers());
  }
}

}  // namespace telquel::verify
