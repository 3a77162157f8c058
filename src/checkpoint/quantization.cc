#include "checkpoint/quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/os/optional_file.h"
#include "checkpoint/quantizers/quantizers.h"

namespace telquel {
namespace {

// One source of quantisation settings: quantization_config, or a quantiser's own file.
struct Announcement {
  Config keys;
  std::string_view usual_method;  // the method to assume if `keys` names none
};

constexpr std::string_view kOwnKey = "quantization_config";

// Refuses bitsandbytes configs that have no quant_method, and are recognised by their other keys.
void refuse_unlabelled(const Config& keys) {
  if (keys.has("load_in_8bit") || keys.has("load_in_4bit")) {
    fail(ErrorCode::kUnsupported, "{} marks a bitsandbytes checkpoint, which is not supported; {}",
         keys.where(keys.flag("load_in_4bit", false) ? "load_in_4bit" : "load_in_8bit"), kUseAnotherFormat);
  }
}

Quantization read_announcement(const Announcement& announced) {
  const Config& keys = announced.keys;
  const std::string_view method = keys.has("quant_algo") ? "modelopt" : announced.usual_method;
  if (!keys.has("quant_method")) refuse_unlabelled(keys);
  if (method.empty()) keys.text("quant_method");  // called only to throw the error for the missing key
  Quantization q;
  q.method = quantizers::covered_text(
      keys, "quant_method", method,
      {"fp8", "awq", "gptq", "auto-round", "compressed-tensors", "modelopt", "mxfp4"});
  if (q.method == "fp8") quantizers::read_fp8(keys, q);
  if (q.method == "awq") quantizers::read_awq(keys, q);
  if (q.method == "gptq") quantizers::read_gptq(keys, q);
  if (q.method == "auto-round") quantizers::read_auto_round(keys, q);
  if (q.method == "compressed-tensors") quantizers::read_compressed_tensors(keys, q);
  if (q.method == "modelopt") quantizers::read_modelopt(keys, q);
  if (q.method == "mxfp4") quantizers::read_mxfp4(keys, q);
  return q;
}

// Reads the quantisers' own config files. Some loaders prefer them to config.json, so they are checked even
// if config.json declares a scheme too.
std::vector<Announcement> read_side_files(const Path& folder,
                                          std::span<const std::pair<std::string, std::string>> overrides) {
  struct SideFile {
    std::string_view name, usual_method, within;
  };
  constexpr auto kSideFiles = std::to_array<SideFile>({{"quantize_config.json", "gptq"},
                                                       {"quant_config.json", "awq"},
                                                       {"quantization_config.json", ""},
                                                       {"hf_quant_config.json", "modelopt", "quantization"}});
  std::vector<Announcement> found;
  for (const SideFile& file : kSideFiles) {
    if (folder.empty() || !is_provided(folder / file.name)) continue;
    Config keys = Config::from_file(folder / file.name);
    if (!file.within.empty()) keys = keys.child(file.within);
    if (keys.keys().empty()) continue;
    for (const auto& [key, value] : overrides) {
      if (key.starts_with(fmt::format("{}.", kOwnKey))) keys.set(key.substr(kOwnKey.size() + 1), value);
    }
    // AutoGPTQ has also written quant_config.json, which is AutoAWQ's file name, but never with AutoAWQ's
    // keys.
    const bool is_gptq = file.usual_method == "awq" && !keys.has("zero_point") && !keys.has("version");
    found.push_back({keys, is_gptq ? "gptq" : file.usual_method});
  }
  return found;
}

}  // namespace

Quantization read_quantization(const Config& config, const Path& folder,
                               std::span<const std::pair<std::string, std::string>> overrides) {
  const Config own = config.child(config.has("compression_config") ? "compression_config" : kOwnKey);
  // MLX writes its settings under the key "quantization", and may copy them to quantization_config.
  if (!own.has("quant_method") && config.json("quantization").starts_with('{') &&
      config.child("quantization").has("bits")) {
    fail(ErrorCode::kUnsupported, "{} marks an MLX checkpoint, which is not supported; {}",
         config.where("quantization"), kUseAnotherFormat);
  }

  std::vector<Announcement> announcements = read_side_files(folder, overrides);
  const auto is_from_file = [&](const std::string& key) { return own.has(key) && !own.is_override(key); };
  const std::vector<std::string> keys = own.keys();
  if (std::ranges::count_if(keys, is_from_file) > 0 || (announcements.empty() && !keys.empty()))
    announcements.insert(announcements.begin(), {own});
  if (announcements.empty()) return {};

  Quantization q = read_announcement(announcements[0]);
  for (const Announcement& other : std::span(announcements).subspan(1)) {
    Quantization theirs;
    try {
      theirs = read_announcement({other.keys, other.usual_method.empty() ? q.method : other.usual_method});
    } catch (const Error& error) {
      // The model can run from the first source alone, so this is only a doubt, which --force overrides.
      theirs.doubts = {error.what()};
    }
    q.doubts.insert(q.doubts.end(), theirs.doubts.begin(), theirs.doubts.end());
    if (q.method != "gptq" || theirs.method != "gptq" ||
        q.zeros_stored_less_one == theirs.zeros_stored_less_one)
      continue;
    q.doubts.push_back(fmt::format(
        "{} and {} disagree on how zero points are stored; choose with --set {}.{}=FORMAT",
        announcements[0].keys.where(q.zeros_key), other.keys.where(theirs.zeros_key), kOwnKey, q.zeros_key));
  }
  return q;
}

}  // namespace telquel
