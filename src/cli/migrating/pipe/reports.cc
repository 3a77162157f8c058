#include "cli/migrating/pipe/reports.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "base/os/memory.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

double mebibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

std::string table_name(const NanoHeader& header, int64_t index) {
  constexpr std::array kFirst = {"wte", "wpe"};
  constexpr std::array kInLayer = {"ln1_w", "ln1_b", "c_attn_w", "c_attn_b", "c_proj_w",   "c_proj_b",
                                   "ln2_w", "ln2_b", "fc_w",     "fc_b",     "mlp_proj_w", "mlp_proj_b"};
  const std::array last = {"ln_f_w", "ln_f_b",
                           header.version == 2 ? "lm_head_w (TIED->wte)" : "lm_head_w (UNTIED)"};
  if (index < 2) return kFirst.at(index);
  const int64_t layer = (index - 2) / 12;
  const int64_t place = (index - 2) % 12;
  return layer < header.layers ? fmt::format("h.{}.{}", layer, kInLayer.at(place)) : last.at(place);
}

}  // namespace

void report_memory(std::string_view stage) {
  const MemoryUse use = memory_use();
  print_to(stderr,
           fmt::format("STAGE_MEM: stage={:<28} ws_mb={:7.2f} priv_mb={:7.2f} shared_mb={:7.2f}\n", stage,
                       mebibytes(use.resident), mebibytes(use.resident - use.shared), mebibytes(use.shared)));
}

void report_layout(const NanoHeader& header, std::span<const std::byte> file) {
  std::vector<Tensor> tensors = nano_tensors(header, file);
  if (header.version == 2) tensors.push_back(tensors.front());
  const std::string rule(70, '-');
  std::string text = fmt::format(
      "\n--- WEIGHT TENSOR LAYOUT TABLE (Format v{}) ---\n{:<26} | {:>10} | {:>10} | {:>12} | {:>5}\n{}\n",
      header.version, "Tensor", "Elements", "Size (MiB)", "File Offset", "Align", rule);
  int64_t aligned = 0;
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    const int64_t bytes = std::ssize(tensors[i].bytes);
    const int64_t offset = tensors[i].bytes.data() - file.data();
    text += fmt::format("{:<26} | {:10} | {:10.2f} | {:12} | {:5}\n", table_name(header, i), bytes / 4,
                        mebibytes(bytes), offset, offset % 64);
    aligned += offset % 64 == 0 ? 1 : 0;
  }
  print_to(
      stderr,
      fmt::format("{}{}\n\nALIGN_ASSERT: {}/{} weight tensors verified 64-byte aligned (ptr % 64 == 0)\n",
                  text, rule, aligned, tensors.size()));
}

void report_profile(const Program& program, std::span<const double> node_seconds, double sampling_seconds) {
  enum Part { kAttention, kMlp, kHead, kSample };
  constexpr std::array kNames = {"attn", "mlp", "lm_head", "sample"};
  std::array<double, 4> seconds{0, 0, 0, sampling_seconds};
  // A layer's first norm starts its attention, its second starts its MLP, and the final norm starts the head.
  Part part = kAttention;
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    const Node& node = program.nodes[i];
    if (std::holds_alternative<Norm>(node.op)) {
      part = program.values[node.output].name.ends_with("ln_1") ? kAttention : kMlp;
      if (node.layer < 0) part = kHead;
    }
    seconds[part] += node_seconds[i];
  }
  const auto microseconds = [&](size_t index) { return std::llround(seconds[index] * 1e6); };
  const auto total =
      microseconds(kAttention) + microseconds(kMlp) + microseconds(kHead) + microseconds(kSample);
  if (total == 0) return;
  std::string line = "OP_PROFILE:";
  for (size_t i = 0; i < kNames.size(); ++i) {
    line += fmt::format(" {}={}us ({:.1f}%)", kNames[i], microseconds(i),
                        100 * static_cast<double>(microseconds(i)) / static_cast<double>(total));
  }
  print_to(stderr, fmt::format("{} total={}us\n", line, total));
}

}  // namespace telquel::cli
