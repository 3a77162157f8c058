#include "cli/run/timing.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/os/process.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

bool environment_asks_for_trace() {
  const char* value = std::getenv("DEVSTRAL_TRACE");  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return value != nullptr && *value != 0 && std::string_view(value) != "0";
}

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

void Timing::declare(Flags& flags) {
  flags.flag("--bench", bench_, "Print timings instead of the text");
  flags.flag("--trace", trace_, "Print the time of each layer in each step");
  flags.number("--timeout-seconds", timeout_seconds_, 0, 1e9,
               "Fail if the prompt or one token takes longer; 0 is off");
}

bool Timing::times_steps() const { return bench_ || trace_ || environment_asks_for_trace(); }

void Timing::start(const Model& model, int64_t prompt_size, GenerateOptions& options) {
  prompt_size_ = prompt_size;
  trace_ |= environment_asks_for_trace();
  if (bench_) {
    const int64_t scores = model.heads() * prompt_size * prompt_size;
    print_to(
        stdout,
        fmt::format("[Bench] prompt_tokens={}  approx_attn_scores={} elems (~{:.1f} MiB fp32) per layer\n",
                    prompt_size, scores, 4 * static_cast<double>(scores) / (1 << 20)));
  }
  if (trace_) {
    print_to(stderr, fmt::format("[TRACE] prefill begin prompt_tokens={}\n", prompt_size));
    options.on_step = print_trace;
  }
}

void Timing::resume() {
  clock_.lap();
  if (timeout_seconds_ > 0)
    set_deadline(*timeout_seconds_, "telquel: error: a step took longer than --timeout-seconds\n");
}

void Timing::pause() {
  if (timeout_seconds_ > 0) clear_deadline();
  decode_seconds_ += clock_.lap();
}

void Timing::end_prefill() {
  prefill_seconds_ = std::exchange(decode_seconds_, 0);
  if (trace_) print_to(stderr, fmt::format("[TRACE] prefill end   dt={:.2f}ms\n", 1000 * prefill_seconds_));
}

void Timing::finish(int64_t generated, std::string_view remark) const {
  const double decode_rate = static_cast<double>(decode_steps_) / std::max(decode_seconds_, 1e-9);
  if (bench_) {
    const std::string decode = fmt::format("  decode={:.2f}ms  toks={}  toks/sec={:.2f}",
                                           1000 * decode_seconds_, decode_steps_, decode_rate);
    print_to(stdout, fmt::format("[Bench] prefill={:.2f}ms{}\n", 1000 * prefill_seconds_,
                                 generated > 0 ? decode : ""));
    return;
  }
  report_info(fmt::format("read {} {} at {:.1f}/s, generated {}{}{}", prompt_size_,
                          prompt_size_ == 1 ? "token" : "tokens",
                          static_cast<double>(prompt_size_) / prefill_seconds_, generated,
                          decode_steps_ > 0 ? fmt::format(" at {:.1f}/s", decode_rate) : "", remark));
}

}  // namespace telquel::cli
