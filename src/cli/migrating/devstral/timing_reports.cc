#include "cli/migrating/devstral/timing_reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "cli/terminal.h"

namespace telquel::cli {
namespace {

void print_trace(const StepReport& step) {
  std::string lines;
  for (size_t i = 0; i < step.layers.size(); ++i) {
    lines += fmt::format(
        "[TRACE] layer={0:02} enter start_pos={1} L={2}\n"
        "[TRACE] layer={0:02} attn enter start_pos={1} q_len={2} kv_len={3} flash=True causal=True\n"
        "[TRACE] layer={0:02} attn exit  dt={4:.2f}ms\n"
        "[TRACE] layer={0:02} exit  dt={5:.2f}ms\n",
        i, step.first_position, step.tokens, step.first_position + step.tokens,
        1000 * step.layers[i].attention_seconds, 1000 * step.layers[i].seconds);
  }
  print_to(stderr, lines);
}

}  // namespace

void TimingReports::declare(Flags& flags) {
  flags.flag("--bench", bench_, "Print timings instead of the text");
  flags.flag("--trace", trace_, "Print the time of each layer in each step");
}

bool TimingReports::trace() const {
  const char* value = std::getenv("DEVSTRAL_TRACE");  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return trace_ || (value != nullptr && *value != 0 && std::string_view(value) != "0");
}

void TimingReports::start(const Model& model, int64_t prompt_size, GenerateOptions& options) const {
  if (bench_) {
    const int64_t scores = model.heads() * prompt_size * prompt_size;
    print_to(
        stdout,
        fmt::format("[Bench] prompt_tokens={}  approx_attn_scores={} elems (~{:.1f} MiB fp32) per layer\n",
                    prompt_size, scores, 4 * static_cast<double>(scores) / (1 << 20)));
  }
  if (trace()) {
    print_to(stderr, fmt::format("[TRACE] prefill begin prompt_tokens={}\n", prompt_size));
    options.on_step = print_trace;
  }
}

void TimingReports::end_prefill(double seconds) const {
  if (trace()) print_to(stderr, fmt::format("[TRACE] prefill end   dt={:.2f}ms\n", 1000 * seconds));
}

void TimingReports::print_bench(const Totals& totals) {
  const double rate = static_cast<double>(totals.decode_steps) / std::max(totals.decode_seconds, 1e-9);
  const std::string decode = fmt::format("  decode={:.2f}ms  toks={}  toks/sec={:.2f}",
                                         1000 * totals.decode_seconds, totals.decode_steps, rate);
  print_to(stdout, fmt::format("[Bench] prefill={:.2f}ms{}\n", 1000 * totals.prefill_seconds,
                               totals.generated > 0 ? decode : ""));
}

}  // namespace telquel::cli
