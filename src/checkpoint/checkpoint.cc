#include "checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/glob.h"
#include "base/input_limits.h"
#include "base/os/optional_file.h"
#include "checkpoint/bare_config.h"
#include "checkpoint/discovery.h"
#include "checkpoint/gguf/families.h"
#include "checkpoint/gguf/parts.h"
#include "checkpoint/mistral_params.h"
#include "checkpoint/nano.h"
#include "formats/safetensors.h"
#include "formats/shard_names.h"
#include "formats/tensor_count.h"
#include "formats/torch/torch_file.h"

namespace telquel {
namespace {

constexpr std::string_view kTextConfig = "text_config";  // the config of a multimodal model's language model

Path require_weights(const Path& folder) {
  Path weights = find_weights(folder);
  if (!weights.empty() && (is_provided(weights) || shard_set(weights).size() > 1)) return weights;
  if (const std::vector<Path> models = gguf::find_models(folder); models.size() > 1) {
    std::string names;
    for (const Path& model : models) names += (names.empty() ? "" : ", ") + quote(model.filename().string());
    fail(ErrorCode::kInvalidArgument, "{} holds {} GGUF models; give one of them as the model: {}",
         folder.string(), models.size(), names);
  }
  refuse_lone_adapter(folder);
  fail(ErrorCode::kNotFound,
       "{} holds no model.safetensors, consolidated.safetensors, pytorch_model.bin, model.pt or ckpt.pt, and "
       "no shards or GGUF model; if the weights have another name, give that file as the model",
       folder.string());
}

// Fills `config` from the settings saved in a PyTorch file. Returns the keys whose values could not be read,
// as a list for a message.
std::string supply_saved(std::span<const Checkpoint::Override> settings, Config& config) {
  constexpr size_t kLongestList = 400;
  std::string unread;
  for (const auto& [key, value] : settings) {
    if (!value.empty()) {
      config.supply(key, value);
      continue;
    }
    config.mark_unreadable(key);
    if (!unread.ends_with("...")) {
      unread += (unread.empty() ? "" : ", ") + (unread.size() < kLongestList ? quote(key) : "...");
    }
  }
  return unread;
}

// Translates an override's key to the name that this config uses. The keys of text_config have been moved to
// the root, and the RoPE and quantisation settings each have two possible names.
std::string resolve_override(std::string_view key, const Config& config) {
  if (key.starts_with(fmt::format("{}.", kTextConfig))) key.remove_prefix(kTextConfig.size() + 1);
  const std::string_view first = key.substr(0, key.find('.'));
  if (first == "quantization_config" && config.has("compression_config"))
    return fmt::format("compression_config{}", key.substr(first.size()));
  if (first != "rope_scaling" && first != "rope_parameters") return std::string(key);
  for (const std::string_view in_use : {"rope_scaling", "rope_parameters"}) {
    // Replacing the whole of rope_parameters would lose the rope_theta that it holds.
    const bool replaces_whole = key == first && in_use == "rope_parameters";
    if (!config.child(in_use).keys().empty() && !replaces_whole)
      return fmt::format("{}{}", in_use, key.substr(first.size()));
  }
  return std::string(key);
}

}  // namespace

Checkpoint Checkpoint::open(const Path& path, const Reporter& reporter, std::span<const Override> overrides,
                            const RemoteWeights& remote) {
  Checkpoint checkpoint;
  std::vector<Override> of_config(overrides.begin(), overrides.end());
  checkpoint.path_ = remote.entry.empty() ? path : path / remote.entry;
  if (is_folder(checkpoint.path_)) checkpoint.path_ = require_weights(path);
  checkpoint.folder_ = checkpoint.path_.has_parent_path() ? checkpoint.path_.parent_path() : ".";
  checkpoint.open_weights(remote, of_config);
  checkpoint.read_configs(reporter, of_config);
  if (checkpoint.is_gguf()) return checkpoint;

  checkpoint.drop_wrapper_names();
  checkpoint.conversion_.interleaved_rope = checkpoint.is_consolidated();
  if (checkpoint.config_.is_bare()) supply_from_shapes(checkpoint.entries_, checkpoint.config_);
  checkpoint.read_scheme(overrides);
  if (checkpoint.folder_.empty()) return checkpoint;

  const std::string named = checkpoint.config_.text("transformers_weights", "");
  if (is_folder(path) && !named.empty() && path / named != checkpoint.path_) {
    checkpoint.doubt(fmt::format("{} is {}; give that file as the model",
                                 checkpoint.config_.where("transformers_weights"), quote(named)));
  }
  checkpoint.open_adapter(reporter);
  return checkpoint;
}

Checkpoint Checkpoint::open_configs(const Path& folder, std::span<const Override> overrides) {
  Checkpoint checkpoint;
  checkpoint.folder_ = folder;
  checkpoint.path_ =
      folder / (is_file(folder / "params.json") ? "consolidated.safetensors" : "model.safetensors");
  checkpoint.read_configs({}, overrides);
  checkpoint.quantization_ = read_quantization(checkpoint.config_, {}, overrides);
  checkpoint.doubts_ = checkpoint.quantization_.doubts;
  return checkpoint;
}

// Reads the quantisation settings. A quantiser's own config files are ignored if no tensor is quantised,
// since they may have been left beside weights that were dequantised later.
void Checkpoint::read_scheme(std::span<const Override> overrides) {
  const auto any_name = [&](std::string_view ending) {
    return std::ranges::any_of(entries_, [&](const auto& entry) { return entry.first.ends_with(ending); });
  };
  const bool has_codes = std::ranges::any_of(entries_, [](const auto& entry) {
    const auto& [name, dtype] = std::tie(entry.first, entry.second.tensor.dtype);
    return name.ends_with(".qweight") || name.ends_with(".weight_packed") ||
           (name.ends_with(".weight") && dtype_bits(dtype) <= 8);
  });
  quantization_ = read_quantization(config_, has_codes ? folder_ : Path(), overrides);
  doubts_ = quantization_.doubts;
  if (!has_codes && !quantization_.doubt_if_unquantised.empty()) doubt(quantization_.doubt_if_unquantised);
  // If symmetric and asymmetric config groups have the same block shape, no single module is known to need
  // zero points. So check here that at least one has them.
  if (has_codes && !any_name(".weight_zero_point") &&
      std::ranges::any_of(quantization_.blocks, &Quantization::Block::needs_zeros)) {
    doubt(
        fmt::format("{}: quantization_config has a group that is not symmetric, but no tensor is a "
                    "weight_zero_point; quantise the model again with a current compressed-tensors",
                    path_.string()));
  }
}

void Checkpoint::open_adapter(const Reporter& reporter) {
  adapter_ = find_adapter(folder_, config_, doubts_);
  if (!adapter_) return;
  // Mistral's layout orders the query and key rows differently from the adapter's.
  if (is_consolidated()) {
    doubt(
        fmt::format("{} is for transformers' layout, and {} is in Mistral's; use model.safetensors, or add "
                    "--set adapter=false",
                    adapter_->weights.string(), path_.filename().string()));
    adapter_.reset();
    return;
  }
  Checkpoint own;
  own.path_ = adapter_->weights;
  own.add_file(map(own.path_), own.path_);
  own.drop_wrapper_names();
  own.rename(adapter_tensor_name);
  if (own.entries_.empty())
    doubt(fmt::format("{} holds no tensors; save it again, or add --set adapter=false", own.path_.string()));
  for (const std::string& name : std::views::keys(own.entries_)) {
    if (!name.ends_with(kAdapterDown)) continue;
    const std::string module = name.substr(0, name.size() - kAdapterDown.size());
    if (doubts_.empty() && adapter_->selects(module) == false) doubt(adapter_->disagreement(module, true));
  }
  entries_.merge(own.entries_);
  if (!doubts_.empty()) return;
  log_info(reporter, fmt::format("applying the LoRA adapter {}; --set adapter=false leaves it out",
                                 own.path_.string()));
}

void Checkpoint::open_weights(const RemoteWeights& remote, std::vector<Override>& overrides) {
  if (is_shard_index(path_)) return open_shards(path_, remote);
  unindexed_files_ = shard_set(
      path_, [&](const Path& shard) { return is_file(shard) || remote.headers.contains(shard.filename()); });
  if (path_.extension() == ".gguf") {
    open_gguf(remote, overrides);
  } else if (unindexed_files_.size() > 1) {
    for (const Path& shard : unindexed_files_) add_file(map(shard, remote), shard);
  } else if (const auto file = map(path_, remote); looks_like_nano(file)) {
    const NanoHeader header = read_nano_header(file, path_);
    add(nano_tensors(header, file), path_);
    config_ = nano_config(header, path_);
    folder_.clear();
  } else if (looks_like_gguf(file)) {
    files_.pop_back();
    open_gguf(remote, overrides);
  } else {
    add_file(file, path_);
  }
}

// Removes from `overrides` those that name a key of the metadata.
void Checkpoint::open_gguf(const RemoteWeights& remote, std::vector<Override>& overrides) {
  const std::vector<Path>& parts = unindexed_files_;
  for (const Path& part : parts) {
    if (parts.size() == 1 || is_provided(part) || remote.headers.contains(part.lexically_relative(folder_)))
      continue;
    fail(ErrorCode::kNotFound, "{} is missing, and the model needs all {} of its parts; download it",
         part.string(), parts.size());
  }
  path_ = parts[0];
  gguf::Translation translation(gguf::read_parts(parts, [&](const Path& part) { return map(part, remote); }),
                                path_, overrides);
  conversion_ = gguf::translate_family(translation);
  config_ = translation.config();
  generation_config_ = translation.generation_config();
  doubts_ = translation.take_doubts();
  entries_ = translation.take_entries();
  rename([&](std::string_view name) { return translation.names.in_model(name); });
  gguf_name_ = [names = std::move(translation.names)](std::string_view name) { return names.in_file(name); };
  folder_.clear();
}

void Checkpoint::add_file(std::span<const std::byte> bytes, const Path& file) {
  if (!looks_like_torch(bytes, file)) {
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

// Removes the parts that PyTorch's wrappers add to tensor names. torch.compile, activation checkpointing and
// FSDP can wrap any module, while DataParallel wraps the whole model.
void Checkpoint::drop_wrapper_names() {
  constexpr std::string_view kParallel = "module.";
  const auto drop = [&](const Renamer& new_name) {
    rename(new_name);
    for (auto& [name, entry] : entries_) entry.tensor.name = name;
  };
  const auto names = std::views::keys(entries_);
  for (const std::string_view part :
       {"_orig_mod.", "_checkpoint_wrapped_module.", "_fsdp_wrapped_module.", "_forward_module."}) {
    if (std::ranges::none_of(names, [&](const auto& name) { return name.find(part) != std::string::npos; }))
      continue;
    drop([&](std::string_view name) {
      std::string plain(name);
      for (size_t at = 0; (at = plain.find(part, at)) != std::string::npos;) plain.erase(at, part.size());
      return plain;
    });
  }
  if (std::ranges::all_of(names, [&](const auto& name) { return name.starts_with(kParallel); }))
    drop([&](std::string_view name) { return std::string(name.substr(kParallel.size())); });
}

std::string Checkpoint::model_type() const {
  return config_.text("outer_model_type", config_.text("model_type", ""));
}

bool Checkpoint::is_consolidated() const {
  return !is_gguf() && path_.filename().string().starts_with("consolidated");
}

void Checkpoint::read_config_files(const Reporter& reporter) {
  const char* name = is_consolidated() ? "params.json" : "config.json";
  const bool has_config = !is_nanogpt_ && is_provided(folder_ / name);
  if (is_consolidated()) {
    config_ = read_mistral_params(folder_ / name);
  } else if (has_config) {
    config_ = Config::from_file(folder_ / name);
  } else {
    config_ = Config::bare(path_);
    if (const std::string unread = supply_saved(saved_settings_, config_); !unread.empty()) {
      log_warning(
          reporter,
          fmt::format(
              "{}: of the config saved in it, these are not plain data and are ignored: {}; give any that "
              "the model needs with --set",
              path_.string(), unread));
    }
  }
  if (config_.has(kTextConfig)) config_.lift(kTextConfig);
  if (const Path defaults = folder_ / "generation_config.json"; is_provided(defaults)) {
    generation_config_ = Config::from_file(defaults);
  } else if (!is_nanogpt_ && is_provided(folder_ / "config.json")) {
    // As in transformers, config.json then serves as the generation config, and its text_config supplies any
    // missing keys.
    generation_config_ = Config::from_file(folder_ / "config.json");
    const Config text = generation_config_.child(kTextConfig);
    for (const std::string& key : text.keys()) generation_config_.supply(key, text.json(key));
  }
  if (is_file(folder_ / "params.json") && is_file(folder_ / "config.json")) {
    log_info(reporter,
             fmt::format("of the two layouts here, using {} with {}", path_.filename().string(), name));
  }
}

void Checkpoint::read_configs(const Reporter& reporter, std::span<const Override> overrides) {
  if (!folder_.empty()) read_config_files(reporter);
  for (const auto& [key, value] : overrides) {
    const std::string resolved = resolve_override(key, config_);
    config_.set(resolved, value);
    generation_config_.set(resolved, value);
  }
}

std::span<const std::byte> Checkpoint::map(const Path& file, const RemoteWeights& remote) {
  const auto header = remote.headers.find(file.lexically_relative(folder_));
  const Mapping& mapping = files_.emplace_back(
      header == remote.headers.end() ? Mapping::of_file(file)
                                     : Mapping::zero_padded(header->second.second, header->second.first));
  mapping.read_around(false);
  return {mapping.data(), static_cast<size_t>(mapping.size())};
}

void Checkpoint::open_shards(const Path& index, const RemoteWeights& remote) {
  const auto shards = read_shard_index(index);
  for (const auto& [name, listed] : shards) {
    const Path file = folder_ / name;
    add_file(map(file, remote), file);
  }
  for (const auto& [name, listed] : shards) {
    for (const std::string& tensor : listed) {
      // With tied embeddings, an index may list both matrices although the shards hold only one. If the model
      // needs the other, take() reports it as missing.
      if (find(tensor) != nullptr || matches_glob("*lm_head.weight|*embed_tokens.weight|*wte.weight", tensor))
        continue;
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
         quote(is_gguf() ? gguf_name_(name) : std::string(name)));
  }
  Entry& entry = found->second;
  if (entry.fetch) entry.tensor.bytes = entry.fetch();
  entry.use = Use::kTaken;
  return entry.tensor;
}

const Tensor& Checkpoint::take(std::string_view name, const Shape& shape) {
  const Tensor& tensor = take(name);
  if (tensor.shape != shape) {
    fail(ErrorCode::kBadFile, "{}: tensor {} has shape {}, but the {} implies {}{}", path_.string(),
         quote(tensor.name), format_shape(tensor.shape), is_gguf() ? "metadata" : "config",
         format_shape(shape),
         config_.is_bare() ? "; there is no config.json, so give the sizes with --set" : "");
  }
  return tensor;
}

void Checkpoint::skip(std::string_view name) {
  if (const auto found = entries_.find(name); found != entries_.end()) found->second.use = Use::kSkipped;
}

void Checkpoint::doubt(std::string problem) {
  if (std::ranges::count(doubts_, problem) == 0) doubts_.push_back(std::move(problem));
}

}  // namespace telquel
