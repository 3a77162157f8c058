#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/glob.h"
#include "formats/safetensors.h"
#include "formats/shard_names.h"
#include "hub/cache.h"
#include "hub/names.h"

namespace telquel::hub {
namespace {

constexpr std::array kSmallFiles = {
    "config.json",          "architecture.json",        "generation_config.json", "quantize_config.json",
    "hf_quant_config.json", "tokenizer_config.json",    "added_tokens.json",      "special_tokens_map.json",
    "chat_template.jinja",  "chat_template.json",       "CHAT_SYSTEM_PROMPT.txt", "tekken.json",
    "tokenizer.json",       "quantization_config.json", "quant_config.json",      "adapter_config.json",
};

// Files that define a chat format. A Python encoder (encoding*.py) is only read as text, and is never run.
constexpr std::string_view kChatFiles = "additional_chat_templates/*.jinja|encoding/encoding*.py";
constexpr std::array kChatFolders = {"additional_chat_templates", "encoding"};

// The entry files of a set of weights (a single file, a shard index or a first shard), in order of
// preference. The last three patterns match shards that were published without an index.
constexpr std::array<std::string_view, 10> kWeightEntries = {
    "model.safetensors",
    "model.safetensors.index.json",
    "consolidated.safetensors",
    "consolidated.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "model.pt",
    "model-#-of-#.safetensors|model.safetensors-#-of-#.safetensors",
    "consolidated-#-of-#.safetensors",
    "pytorch_model-#-of-#.bin",
};

void add_if_listed(Files& files, const Listing& listing, std::string_view name) {
  if (const auto found = listing.find(name); found != listing.end()) files.push_back(found->second);
}

bool has_json_vocabulary(const Listing& listing) {
  return listing.contains("tokenizer.json") || listing.contains("tekken.json") ||
         (listing.contains("vocab.json") && listing.contains("merges.txt"));
}

bool looks_like_weights(const std::string& name) {
  constexpr std::array kEndings = {".safetensors", ".bin", ".pt", ".pth", ".onnx", ".h5", ".msgpack"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

const RemoteFile* find_entry(const Listing& listing) {
  for (const std::string_view pattern : kWeightEntries) {
    for (const auto& [name, file] : listing) {
      if (matches_glob(pattern, name)) return &file;
    }
  }
  return nullptr;
}

// Returns all the shards of `first`'s set, or only `first` if it is not named like a shard.
Files numbered_shards(const Listing& listing, const RemoteFile& first) {
  Files files;
  const auto is_listed = [&](const Path& shard) { return listing.contains(shard.native()); };
  for (const Path& shard : shard_set(first.name, is_listed)) {
    const std::string& name = shard.native();
    if (!is_listed(shard)) {
      fail(ErrorCode::kBadFile, "the repository has {} but not {}; choose a revision that has every shard",
           first.name, name);
    }
    files.push_back(listing.at(name));
  }
  return files;
}

}  // namespace

Files select_small_files(const Listing& listing) {
  Files files;
  for (const char* name : kSmallFiles) add_if_listed(files, listing, name);
  if (!listing.contains("tokenizer.json")) {
    for (const char* name : {"merges.txt", "vocab.json"}) add_if_listed(files, listing, name);
  }
  if (!has_json_vocabulary(listing)) {
    for (const char* name : {"tokenizer.model", "spiece.model"}) add_if_listed(files, listing, name);
  }
  for (const auto& [name, file] : listing) {
    if (matches_glob(kChatFiles, name)) files.push_back(file);
  }
  return files;
}

Listing list_model_folder(const Path& folder) {
  Listing listing;
  const auto add = [&](const Path& inside) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder / inside, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = (inside / entry->path().filename()).string();
      if (const int64_t size = size_on_disk(entry->path()); size >= 0)
        listing[name] = {.name = name, .size = size};
    }
  };
  add("");
  for (const char* inside : kChatFolders) add(inside);
  return listing;
}

bool has_config(const Listing& listing) {
  return listing.contains("config.json") || listing.contains("params.json");
}

bool has_vocabulary(const Listing& listing) {
  return has_json_vocabulary(listing) || listing.contains("tokenizer.model") ||
         listing.contains("spiece.model");
}

bool has_weights(const Listing& listing) { return find_entry(listing) != nullptr; }

Files WeightSet::shards(const Listing& listing, const Path& snapshot) const {
  if (!is_shard_index(entry.name)) return numbered_shards(listing, entry);
  const Path index = snapshot / entry.name;
  const auto listed = read_shard_index(index);
  if (listed.empty()) fail(ErrorCode::kBadFile, "{} has an empty weight_map", index.string());
  Files files;
  for (const auto& [name, tensors] : listed) {
    if (!is_safe_file_name(name) || !name.ends_with(is_pickled() ? ".bin" : ".safetensors") ||
        !listing.contains(name)) {
      fail(ErrorCode::kBadFile, "{} names {}, which is not one of the repository's {} files", index.string(),
           quote(name), is_pickled() ? "PyTorch" : "safetensors");
    }
    files.push_back(listing.at(name));
  }
  return files;
}

WeightSet weights_from(const Listing& listing, const RemoteFile& entry) {
  WeightSet weights{.entry = entry};
  if (weights.is_gguf()) return weights;
  if (is_shard_index(entry.name)) weights.small_files.push_back(entry);
  if (entry.name.starts_with("consolidated")) add_if_listed(weights.small_files, listing, "params.json");
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (weights.adapter.empty() && listing.contains("adapter_config.json"))
      add_if_listed(weights.adapter, listing, name);
  }
  return weights;
}

WeightSet select_weights(const Listing& listing, std::string_view repository) {
  if (const RemoteFile* entry = find_entry(listing)) return weights_from(listing, *entry);
  const auto other =
      std::ranges::find_if(listing, [](const auto& entry) { return looks_like_weights(entry.first); });
  fail(ErrorCode::kUnsupported,
       "{} has no model.safetensors, consolidated.safetensors or pytorch_model.bin, whole or in shards, and "
       "no model.pt or GGUF model{}; choose a repository or a revision that has",
       repository, other == listing.end() ? "" : fmt::format(", only files such as {}", quote(other->first)));
}

}  // namespace telquel::hub
