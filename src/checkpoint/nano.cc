#include "checkpoint/nano.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"

namespace telquel {
namespace {

constexpr int64_t kHeaderSize = 64;
constexpr int64_t kLegacyHeaderSize = 20;

bool has_magic(std::span<const std::byte> file) {
  return file.size() >= 4 && std::memcmp(file.data(), "NANO", 4) == 0;
}

NanoHeader header_at(const std::byte* dimensions, int version, int64_t size) {
  const auto field = [&](int index) { return load_unaligned<int32_t>(dimensions + 4 * index); };
  return {version, size, field(0), field(1), field(2), field(3), field(4)};
}

bool has_valid_dimensions(const NanoHeader& h) {
  return std::min({h.layers, h.heads, h.width, h.context, h.vocabulary}) > 0 && h.width % h.heads == 0;
}

// The file size that the header implies. A double cannot overflow here, and is exact for any real file's
// size.
double implied_size(const NanoHeader& h) {
  const auto width = static_cast<double>(h.width);
  const auto table_rows = static_cast<double>(h.vocabulary * (h.version == 1 ? 2 : 1) + h.context);
  const double floats = (table_rows + 2) * width + static_cast<double>(h.layers) * (12 * width + 13) * width;
  return static_cast<double>(h.size) + 4 * floats;
}

// The legacy header has no magic number. It is recognised by its five plausible dimensions, which no other
// format starts with.
bool is_legacy(std::span<const std::byte> file) {
  constexpr int64_t kMostLayers = 1 << 16;
  if (std::ssize(file) < kLegacyHeaderSize) return false;
  const NanoHeader header = header_at(file.data(), 1, kLegacyHeaderSize);
  return has_valid_dimensions(header) && header.layers <= kMostLayers;
}

NanoHeader check_size(const NanoHeader& header, std::span<const std::byte> file, const Path& path) {
  const double needed = implied_size(header);
  if (needed == static_cast<double>(file.size())) return header;
  fail(ErrorCode::kBadFile, "{}{} is {}: it has {} bytes but its header needs {:.0f}",
       header.size == kLegacyHeaderSize ? "Legacy model format detected (20-byte unaligned header). " : "",
       path.string(), needed > static_cast<double>(file.size()) ? "truncated" : "too long", file.size(),
       needed);
}

}  // namespace

bool looks_like_nano(std::span<const std::byte> file) { return has_magic(file) || is_legacy(file); }

// The first sentence of each error message below is part of the GEN protocol (docs/reference/nano.md), so do
// not reword it.
NanoHeader read_nano_header(std::span<const std::byte> file, const Path& path) {
  if (is_legacy(file)) return check_size(header_at(file.data(), 1, kLegacyHeaderSize), file, path);
  if (std::ssize(file) < kHeaderSize) {
    fail(ErrorCode::kBadFile, "{} is truncated: it has {} bytes, fewer than a NANO header", path.string(),
         file.size());
  }
  const auto word = [&](int index) { return load_unaligned<uint32_t>(file.data() + 4 * index); };
  if (!has_magic(file)) {
    fail(ErrorCode::kBadFile, "Invalid model format. Expected magic 'NANO', got 0x{:08X}. Model rejected.",
         word(0));
  }
  if (word(1) != 1 && word(1) != 2) {
    fail(ErrorCode::kUnsupported, "Unsupported model version {}. Expected version 1 or 2.", word(1));
  }
  if (word(2) != kHeaderSize) {
    fail(ErrorCode::kUnsupported, "Unsupported header size {}. Expected 64 bytes.", word(2));
  }
  const NanoHeader h = header_at(file.data() + 12, static_cast<int>(word(1)), kHeaderSize);
  if (!has_valid_dimensions(h)) {
    fail(ErrorCode::kBadFile,
         "{} has {} layers, {} heads, width {}, context {} and vocabulary {}; each must be positive, and the "
         "heads must divide the width",
         path.string(), h.layers, h.heads, h.width, h.context, h.vocabulary);
  }
  return check_size(h, file, path);
}

std::vector<Tensor> nano_tensors(const NanoHeader& header, std::span<const std::byte> file) {
  std::vector<Tensor> tensors;
  std::span<const std::byte> rest = file.subspan(header.size);
  const auto add = [&](std::string name, Shape shape) {
    const int64_t bytes = 4 * shape[0] * (shape.size() == 2 ? shape[1] : 1);
    tensors.push_back({std::move(name), DType::kF32, std::move(shape), rest.first(bytes)});
    rest = rest.subspan(bytes);
  };
  const auto add_with_bias = [&](const std::string& module, const Shape& shape) {
    add(module + ".weight", shape);
    add(module + ".bias", {shape[0]});
  };
  const int64_t width = header.width;
  add("transformer.wte.weight", {header.vocabulary, width});
  add("transformer.wpe.weight", {header.context, width});
  for (int64_t i = 0; i < header.layers; ++i) {
    const std::string layer = fmt::format("transformer.h.{}.", i);
    add_with_bias(layer + "ln_1", {width});
    add_with_bias(layer + "attn.c_attn", {3 * width, width});
    add_with_bias(layer + "attn.c_proj", {width, width});
    add_with_bias(layer + "ln_2", {width});
    add_with_bias(layer + "mlp.c_fc", {4 * width, width});
    add_with_bias(layer + "mlp.c_proj", {width, 4 * width});
  }
  add_with_bias("transformer.ln_f", {width});
  if (header.version == 1) add("lm_head.weight", {header.vocabulary, width});
  return tensors;
}

Config nano_config(const NanoHeader& header, const Path& path) {
  return {Json::object({{"model_type", "nanogpt"},
                        {"activation_function", "gelu_new"},
                        {"n_layer", header.layers},
                        {"n_head", header.heads},
                        {"n_embd", header.width},
                        {"n_positions", header.context},
                        {"vocab_size", header.vocabulary},
                        {"tie_word_embeddings", header.version == 2},
                        // nanoGPT pads GPT-2's vocabulary to a multiple of 64.
                        {"unpadded_vocab_size", header.vocabulary == 50304 ? 50257 : header.vocabulary},
                        {"eos_token_id", 50256}}),
          path.string()};
}

}  // namespace telquel
