#include "checkpoint/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/mistral_params.h"
#include "checkpoint/nano.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/spelling.h"

namespace telquel {
namespace {

constexpr std::string_view kTextConfig = "text_config";  // a multimodal model's language model

bool is_index(const Path& path) { return path.string().ends_with(".index.json"); }

Path first_present(const Path& folder, std::string_view stem) {
  for (const char* ending : {".safetensors", ".safetensors.index.json"}) {
    if (Path path = folder / fmt::format("{}{}", stem, ending); is_file(path)) return path;
  }
  return {};
}

// A download that left out one layout's weights usually still has its index.
bool has_any_weights(const Path& path) {
  return !is_index(path) || std::ranges::any_of(read_shard_index(path), [&](const auto& shard) {
    return is_file(path.parent_path() / shard.first);
  });
}

// Never a glob: a folder may hold two sets of weights.
Path find_weights(const Path& folder) {
  Path usual = first_present(folder, "model");
  Path consolidated = first_present(folder, "consolidated");
  if (usual.empty() && consolidated.empty()) {
    fail(ErrorCode::kNotFound,
         "{} holds no model.safetensors, no consolidated.safetensors and no index of either; if the weights "
         "have "
         "another name, give that file as the model",
         folder.string());
  }
  const bool use_usual =
      consolidated.empty() || (!usual.empty() && is_file(folder / "config.json") && has_any_weights(usual));
  return use_usual ? usual : consolidated;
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
  if (start.starts_with("PK\x03\x04")) {
    fail(ErrorCode::kUnsupported, "{} is a zip or PyTorch file; save it as safetensors", path.string());
  }
}

}  // namespace

Checkpoint Checkpoint::open(const Path& path, const Reporter& reporter, std::span<const Override> overrides) {
  Checkpoint checkpoint;
  checkpoint.path_ = is_folder(path) ? find_weights(path) : path;
  checkpoint.folder_ = checkpoint.path_.has_parent_path() ? checkpoint.path_.parent_path() : ".";
  checkpoint.open_weights();
  for (const Mapping& file : checkpoint.files_) file.read_around(false);
  if (!checkpoint.folder_.empty()) checkpoint.read_configs(reporter);
  for (const auto& [key, value] : overrides) {
    const std::string resolved = resolve_override(key, checkpoint.config_);
    checkpoint.config_.set(resolved, value);
    checkpoint.generation_config_.set(resolved, value);
  }
  checkpoint.quantization_ = read_quantization(checkpoint.config_, checkpoint.folder_);
  return checkpoint;
}

void Checkpoint::open_weights() {
  if (is_index(path_)) {
    open_shards(path_);
  } else if (const auto file = map(path_); looks_like_nano(file)) {
    const NanoHeader header = read_nano_header(file, path_);
    add(nano_tensors(header, file), path_);
    config_ = nano_config(header, path_);
    folder_.clear();  // it stands alone: its neighbours may belong to any model
  } else {
    reject_other_containers(file, path_);
    add(read_safetensors(file, path_), path_);
  }
}

bool Checkpoint::is_consolidated() const { return path_.filename().string().starts_with("consolidated"); }

void Checkpoint::read_configs(const Reporter& reporter) {
  const char* name = is_consolidated() ? "params.json" : "config.json";
  config_ = is_consolidated() ? read_mistral_params(folder_ / name) : Config::from_file(folder_ / name);
  if (config_.has(kTextConfig)) config_.lift(kTextConfig);
  if (const Path defaults = folder_ / "generation_config.json"; is_file(defaults)) {
    generation_config_ = Config::from_file(defaults);
  }
  if (is_file(folder_ / "params.json") && is_file(folder_ / "config.json")) {
    log_info(reporter,
             fmt::format("of the two layouts here, using {} with {}", path_.filename().string(), name));
  }
}

std::span<const std::byte> Checkpoint::map(const Path& file) {
  const Mapping& mapping = files_.emplace_back(Mapping::of_file(file));
  return {mapping.data(), static_cast<size_t>(mapping.size())};
}

void Checkpoint::open_shards(const Path& index) {
  const auto shards = read_shard_index(index);
  for (const auto& [name, listed] : shards) {
    const Path file = folder_ / name;
    add(read_safetensors(map(file), file), file);
  }
  for (const auto& [name, listed] : shards) {
    for (const std::string& tensor : listed) {
      if (find(tensor) != nullptr) continue;
      fail(ErrorCode::kBadFile, "tensor {} is missing from {}, where {} puts it", quote(tensor), name,
           index.string());
    }
  }
}

void Checkpoint::add(std::vector<Tensor> tensors, const Path& file) {
  for (Tensor& tensor : tensors) {
    std::string name = tensor.name;
    const auto [place, is_new] = entries_.emplace(std::move(name), Entry{std::move(tensor)});
    if (!is_new)
      fail(ErrorCode::kBadFile, "{}: tensor {} is stored twice", file.string(), quote(place->first));
  }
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
  found->second.use = Use::kTaken;
  return found->second.tensor;
}

const Tensor& Checkpoint::take(std::string_view name, const Shape& shape) {
  const Tensor& tensor = take(name);
  if (tensor.shape != shape) {
    fail(ErrorCode::kBadFile, "{}: tensor {} has shape {}, but the config implies {}", path_.string(),
         quote(tensor.name), format_shape(tensor.shape), format_shape(shape));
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
