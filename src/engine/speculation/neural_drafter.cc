#include "engine/speculation/neural_drafter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "program/cost.h"

namespace telquel {

Reporter labelled(Reporter reporter, std::string_view name) {
  if (!reporter.log) return reporter;
  reporter.log = [log = std::move(reporter.log), name = std::string(name)](LogLevel level,
                                                                           std::string_view message) {
    log(level, fmt::format("{}: {}", name, message));
  };
  return reporter;
}

NeuralDrafter::NeuralDrafter(std::string_view name, Reporter reporter, const Program& own,
                             const Program& target, const Sampler& sampler, int64_t vocabulary)
    : reporter_(labelled(std::move(reporter), name)),
      vocabulary_(vocabulary),
      sampler_(sampler.within(vocabulary)),
      expected_token_cost_(static_cast<double>(cost_of(own).bytes_per_token) /
                           static_cast<double>(cost_of(target).bytes_per_token)),
      token_cost_(expected_token_cost_) {}

std::vector<double> NeuralDrafter::forecast(const Request& request, int64_t length) {
  Record& record = records_[&request];
  const auto actual = std::span(request.tokens).subspan(record.position);
  for (size_t i = 0; i < std::min(record.unscored.size(), actual.size()); ++i) {
    record.rate.record(record.unscored[i] == actual[i]);
    if (record.unscored[i] != actual[i]) break;
  }
  record.unscored.clear();

  length = is_broken_ ? 0 : std::min(length, room(request));
  std::vector<double> chances;
  while (std::ssize(chances) < length)
    chances.push_back((chances.empty() ? 1 : chances.back()) * record.rate.chance());
  return chances;
}

// Nothing is measured while the drafter is idle. So its cost and its acceptance rates drift back to their
// first estimates, and one that did badly for a while is tried again.
void NeuralDrafter::sit_out(std::span<Request* const> requests) {
  constexpr double kDrift = 1.0 / 256;  // the share of the way back to the first estimate, per step
  token_cost_ += kDrift * (expected_token_cost_ - token_cost_);
  for (const Request* request : requests) records_[request].rate.fade(kDrift);
}

std::optional<TokenId> NeuralDrafter::sample(std::span<const float> logits, std::span<const TokenId> tokens,
                                             const Request& request) {
  try {
    return sampler_.pick(logits.first(vocabulary_), tokens, request.sampling());
  } catch (const Error& error) {
    if (!std::exchange(is_broken_, true))
      log_warning(reporter_, fmt::format("{}; going on without it", error.what()));
    return std::nullopt;
  }
}

void NeuralDrafter::record_draft(const Request& request) {
  Record& record = records_[&request];
  record.unscored = request.draft;
  record.position = std::ssize(request.tokens);
}

void NeuralDrafter::record_cost(double seconds, double step_seconds) {
  if (step_seconds > 0) token_cost_ += (std::min(seconds / step_seconds, 2 * token_cost_) - token_cost_) / 8;
}

}  // namespace telquel
