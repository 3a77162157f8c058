#include "checkpoint/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/optional_file.h"
#include "checkpoint/bare_config.h"
#include "checkpoint/discovery.h"
#include "checkpoint/mistral_params.h"
#include "checkpoint/nano.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/spelling.h"
#include "checkpoint/tensor_count.h"
#include "checkpoint/torch/torch_file.h"

namespace telquel {
namespace {

constexpr std::string_view kTextConfig = "text_config";  // a multimodal model's language model

Path require_weights(const Path& folder) {
  Path weights = find_weights(folder);
  if (!weights.empty() && is_provided(weights)) return weights;
  fail(ErrorCode::kNotFound,
       "{} holds no model.safetensors, consolidated.safetensors, pytorch_model.bin, model.pt or ckpt.pt, and "
       "no index of shards; if the weights have another name, give that file as the model",
       folder.string());
}

// Returns a list of the keys that have no value.
std::string supply_saved(std::span<const Checkpoint::Override> settings, Config& config) {
  constexpr size_t kLongestList = 400;
  std::string unread;
  for (const auto& [key, value] : settings) {
    if (!value.empty()) {
      config.supply(key, value);
    } else if (!unread.ends_with("...")) {
      unread += (unread.empty() ? "" : ", ") + (unread.size() < kLongestList ? quote(key) : "...");
    }
  }
  return unread;
}

// Takes a key to where this config keeps the same thing: text_config is lifted, and RoPE has two spellings.
std::string resolve_override(std::string_view key, const Config& config) {
  if (key.starts_with(fmt::format("{}.", kTextConfig))) key.remove_prefix(kTextConfig.size() + 1);
  const std::string_view first = key.substr(0, key.find('.'));
  if (first != "rope_scaling" && first != "rope_parameters") return std::string(key);
  for (const std::string_view in_use : {"rope_scaling", "rope_parameters"}) {
    const bool replaces_whole = key == first && in_use == "rope_parameters";  // which would lose its theta
    if (!config.child(in_use).keys().empty() && !replaces_whole)
      return fmt::format("{}{}", in_use, key.substr(first.size()));
  }
  return std::string(key);
}

void reject_other_containers(std::span<const std::byte> file, const Path& path) {
  const std::string_view start(reinterpret_cast<const char*>(file.data()), file.size());
  if (start.starts_with("GGUF")) {
    fail(ErrorCode::kUnsupported, "{} is a GGUF file; use the safetensors checkpoint that it was made from",
         path.string());
  }
}

}  // namespace

Checkpoint Checkpoint::open(const Path& path, const Reporter& reporter, std::span<const Override> overrides) {
  Checkpoint checkpoint;
  checkpoint.path_ = is_folder(path) ? require_weights(path) : path;
  checkpoint.folder_ = checkpoint.path_.has_parent_path() ? checkpoint.path_.parent_path() : ".";
  checkpoint.open_weights();
  checkpoint.drop_wrapper_names();
  if (!checkpoint.folder_.empty()) checkpoint.read_configs(reporter);
  for (const auto& [key, value] : overrides) {
    const std::string resolved = resolve_override(key, checkpoint.config_);
    checkpoint.config_.set(resolved, value);
    checkpoint.generation_config_.set(resolved, value);
  }
  if (checkpoint.config_.is_bare()) supply_from_shapes(checkpoint.entries_, checkpoint.config_);
  checkpoint.quantization_ = read_quantization(checkpoint.config_, checkpoint.folder_);
  return checkpoint;
}

void Checkpoint::open_weights() {
  if (is_shard_index(path_)) {
    open_shards(path_);
  } else if (const auto file = map(path_); looks_like_nano(file)) {
    const NanoHeader header = read_nano_header(file, path_);
    add(nano_tensors(header, file), path_);
    config_ = nano_config(header, path_);
    folder_.clear();  // it stands alone: its neighbours may belong to any model
  } else {
    add_file(file, path_);
  }
}

void Checkpoint::add_file(std::span<const std::byte> bytes, const Path& file) {
  if (!looks_like_torch(bytes, file)) {
    reject_other_containers(bytes, file);
    add(read_safetensors(bytes, file), file);
    return;
  }
  TorchFile torch = read_torch_file(bytes, file);
  for (TorchFile::Weight& weight : torch.weights)
    add({std::move(weight.tensor), weight.is_object ? Use::kSkipped : Use::kUnexpected,
         std::move(weight.fetch)},
        file);
  saved_settings_ = std::move(torch.settings);
  is_nanogpt_ = torch.is_nanogpt;
}

// torch.compile wraps any module, and DataParallel the whole model. Each adds a part to the names.
void Checkpoint::drop_wrapper_names() {
  constexpr std::string_view kCompiled = "_orig_mod.";
  constexpr std::string_view kParallel = "module.";
  const auto drop = [&](const Renamer& new_name) {
    rename(new_name);
    renamer_ = nullptr;
    for (auto& [name, entry] : entries_) entry.tensor.name = name;
  };
  const auto names = std::views::keys(entries_);
  if (std::ranges::any_of(names,
                          [&](const auto& name) { return name.find(kCompiled) != std::string::npos; })) {
    drop([&](std::string_view name) {
      std::string plain(name);
      for (size_t at = 0; (at = plain.find(kCompiled, at)) != std::string::npos;)
        plain.erase(at, kCompiled.size());
      return plain;
    });
  }
  if (std::ranges::all_of(names, [&](const auto& name) { return name.starts_with(kParallel); }))
    drop([&](std::string_view name) { return std::string(name.substr(kParallel.size())); });
}

std::string Checkpoint::model_type() const {
  return config_.text("outer_model_type", config_.text("model_type", ""));
}

bool Checkpoint::is_consolidated() const { return path_.filename().string().starts_with("consolidated"); }

void Checkpoint::read_configs(const Reporter& reporter) {
  const char* name = is_consolidated() ? "params.json" : "config.json";
  const bool has_config = !is_nanogpt_ && is_provided(folder_ / name);
  if (is_consolidated()) {
    config_ = read_mistral_params(folder_ / name);
  } else if (has_config) {
    config_ = Config::from_file(folder_ / name);
  } else {
    config_ = Config::bare(path_);
    if (const std::string unread = supply_saved(saved_settings_, config_); !unread.empty()) {
      note(fmt::format(
          "{}: of the config saved in it, these are not plain data and are ignored: {}; give any that "
          "the model needs with --set",
          path_.string(), unread));
    }
  }
  if (config_.has(kTextConfig)) config_.lift(kTextConfig);
  if (const Path defaults = folder_ / "generation_config.json"; is_provided(defaults)) {
    generation_config_ = Config::from_file(defaults);
  }
  if (is_file(folder_ / "params.json") && is_file(folder_ / "config.json")) {
    log_info(reporter,
             fmt::format("of the two layouts here, using {} with {}", path_.filename().string(), name));
  }
}

std::span<const std::byte> Checkpoint::map(const Path& file) {
  const Mapping& mapping = files_.emplace_back(Mapping::of_file(file));
  mapping.read_around(false);
  return {mapping.data(), static_cast<size_t>(mapping.size())};
}

void Checkpoint::open_shards(const Path& index) {
  const auto shards = read_shard_index(index);
  for (const auto& [name, listed] : shards) {
    const Path file = folder_ / name;
    add_file(map(file), file);
  }
  for (const auto& [name, listed] : shards) {
    for (const std::string& tensor : listed) {
      if (find(tensor) != nullptr) continue;
      fail(ErrorCode::kBadFile, "tensor {} is missing from {}, where {} puts it", quote(tensor), name,
           index.string());
    }
  }
}

void Checkpoint::add(Entry entry, const Path& file) {
  std::string name = entry.tensor.name;
  const auto [place, is_new] = entries_.emplace(std::move(name), std::move(entry));
  if (!is_new) fail(ErrorCode::kBadFile, "{}: tensor {} is stored twice", file.string(), quote(place->first));
  check_tensor_count(entries_.size(), path_);
}

void Checkpoint::add(std::vector<Tensor> tensors, const Path& file) {
  for (Tensor& tensor : tensors) add(Entry{std::move(tensor)}, file);
}

void Checkpoint::prepare_to_stream() const {
  for (const Mapping& file : files_) file.read_around(true);
}

std::vector<std::string> Checkpoint::unread_overrides() const {
  std::vector<std::string> keys;
  std::ranges::set_intersection(config_.unread_overrides(), generation_config_.unread_overrides(),
                                std::back_inserter(keys));
  return keys;
}

void Checkpoint::rename(const Renamer& new_name) {
  renamer_ = new_name;
  Entries renamed;
  while (!entries_.empty()) {
    auto node = entries_.extract(entries_.begin());
    if (std::string name = new_name(node.key()); name.empty()) {
      node.mapped().use = Use::kSkipped;
    } else {
      node.key() = std::move(name);
    }
    if (const auto result = renamed.insert(std::move(node)); !result.inserted) {
      fail(ErrorCode::kBadFile, "{}: tensors {} and {} are the same weight", path_.string(),
           quote(result.position->second.tensor.name), quote(result.node.mapped().tensor.name));
    }
  }
  entries_ = std::move(renamed);
}

std::ranges::subrange<Checkpoint::Entries::const_iterator> Checkpoint::starting_with(
    std::string_view prefix) const {
  const auto first = entries_.lower_bound(prefix);
  return {first, std::find_if(first, entries_.end(),
                              [&](const auto& entry) { return !entry.first.starts_with(prefix); })};
}

const Tensor* Checkpoint::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second.tensor;
}

const Tensor& Checkpoint::take(std::string_view name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail(ErrorCode::kNotFound, "{}: tensor {} is missing", path_.string(),
         quote(spelling_in_files(name, entries_, renamer_)));
  }
  Entry& entry = found->second;
  if (entry.fetch) entry.tensor.bytes = entry.fetch();
  entry.use = Use::kTaken;
  return entry.tensor;
}

const Tensor& Checkpoint::take(std::string_view name, const Shape& shape) {
  const Tensor& tensor = take(name);
  if (tensor.shape != shape) {
    fail(ErrorCode::kBadFile, "{}: tensor {} has shape {}, but the config implies {}{}", path_.string(),
         quote(tensor.name), format_shape(tensor.shape), format_shape(shape),
         config_.is_bare() ? "; there is no config.json, so give the sizes with --set" : "");
  }
  return tensor;
}

void Checkpoint::skip(std::string_view name) {
  if (const auto found = entries_.find(name); found != entries_.end()) found->second.use = Use::kSkipped;
}

void Checkpoint::report_warnings(const Reporter& reporter) const {
  for (const std::string& warning : warnings_) log_warning(reporter, warning);
  constexpr int kMostNamed = 4;
  std::vector<std::string> names;
  int64_t count = 0;
  for (const auto& [name, entry] : entries_) {
    if (entry.use == Use::kUnexpected && ++count <= kMostNamed) names.push_back(quote(entry.tensor.name));
  }
  if (count == 0) return;
  log_warning(reporter,
              fmt::format("{} unexpected {} not used: {}{}", count, count == 1 ? "tensor is" : "tensors are",
                          fmt::join(names, ", "), count > kMostNamed ? ", ..." : ""));
}

}  // namespace telquel
