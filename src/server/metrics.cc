#include "server/metrics.h"

#include <fmt/core.h>

#include "base/os/memory.h"

namespace telquel::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string single(std::string_view name, int64_t value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("{} {}\n", name, value);
}

}  // namespace

void Metrics::Histogram::record(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) within[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::write(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); ++i)
    text += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], within[i]);
  return text + fmt::format("{0}_bucket{{le=\"+Inf\"}} {1}\n{0}_sum {2}\n{0}_count {1}\n", name, count, sum);
}

void Metrics::count_response(std::string_view route, int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[{route, status}];
}

void Metrics::record_reply(double first_token_seconds, double seconds) {
  const std::lock_guard lock(mutex_);
  first_tokens_.record(first_token_seconds);
  replies_.record(seconds);
}

std::string Metrics::write(const EngineCounters& engine) const {
  std::string text =
      single("telquel_requests_running", engine.running, "Replies being computed.") +
      single("telquel_requests_waiting", engine.waiting, "Replies waiting their turn.") +
      single("telquel_pages_used", engine.pages_used, "Cache pages that running replies hold.") +
      single("telquel_pages_cached", engine.pages_cached, "Cache pages that only the prefix cache holds.") +
      single("telquel_pages_free", engine.pages_free, "Cache pages that nothing holds.") +
      single("telquel_steps_total", engine.steps, "Batches computed.") +
      single("telquel_preemptions_total", engine.preemptions,
             "Replies set aside for lack of pages or slots.") +
      single("telquel_prompt_tokens_total", engine.prompt_tokens, "Tokens of the prompts started.") +
      single("telquel_cached_tokens_total", engine.cached_tokens, "Prompt tokens from the prefix cache.") +
      single("telquel_generated_tokens_total", engine.generated_tokens, "Tokens generated.") +
      single("process_resident_memory_bytes", memory_use().resident,
             "Resident memory, with mapped weights.") +
      heading("telquel_requests_total", "counter",
              "Requests ended; 499 means cut short by the client or a shutdown.");
  const std::lock_guard lock(mutex_);
  for (const auto& [labels, count] : responses_)
    text += fmt::format("telquel_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", labels.first,
                        labels.second, count);
  return text +
         first_tokens_.write("telquel_first_token_seconds", "From a request's arrival to its first token.") +
         replies_.write("telquel_reply_seconds", "From a request's arrival to its last token.");
}

}  // namespace telquel::server
