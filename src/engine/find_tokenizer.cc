#include "engine/find_tokenizer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json/json.h"
#include "base/os/memory.h"
#include "base/os/places.h"
#include "checkpoint/discovery.h"
#include "checkpoint/gguf/parts.h"
#include "checkpoint/gguf/translation.h"
#include "engine/tokenizer_fit.h"
#include "hub/locate.h"
#include "hub/names.h"
#include "tokenizer/gguf/gguf_tokenizer.h"

namespace telquel {
namespace {

constexpr std::string_view kGpt2 = "openai-community/gpt2";
constexpr int64_t kGpt2Vocabulary = 50257;

bool is_weights_file(const Path& path) {
  constexpr std::array kEndings = {".safetensors", ".index.json", ".pt", ".pth", ".ckpt", ".bin"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return path.native().ends_with(ending); });
}

// If `path` is a weights file, the tokenizer is looked for in the file's folder.
Path tokenizer_path(const Path& path) {
  return is_weights_file(path) && is_file(path) ? std::filesystem::absolute(path).parent_path() : path;
}

std::unique_ptr<Tokenizer> require(std::unique_ptr<Tokenizer> tokenizer, std::string_view name) {
  if (tokenizer) return tokenizer;
  fail(ErrorCode::kNotFound,
       "{} has no tokenizer: no tekken.json, tokenizer.json, tokenizer.model, or vocab.json with merges.txt",
       name);
}

// Loads the tokenizer of a GGUF model, which may be a file, a folder's weights or a header from the hub.
// Returns null if the model is of another kind.
std::unique_ptr<Tokenizer> open_gguf_tokenizer(const ModelLocation& location, const Reporter& reporter,
                                               bool force, const Json& overrides = {}) {
  const RemoteWeights& remote = location.remote;
  Path path = remote.entry.empty() ? location.path : location.path / remote.entry;
  if (is_folder(path)) path = find_weights(path);
  std::unique_ptr<Tokenizer> tokenizer;
  if (const auto header = remote.headers.find(remote.entry); header != remote.headers.end()) {
    const Mapping file = Mapping::zero_padded(header->second.second, header->second.first);
    tokenizer = load_gguf_tokenizer({file.data(), static_cast<size_t>(file.size())}, path, reporter, force,
                                    overrides);
  } else if (is_gguf_file(path)) {
    tokenizer = load_gguf_tokenizer(path, reporter, force, overrides);
  } else {
    return nullptr;
  }
  if (tokenizer) return tokenizer;
  fail(ErrorCode::kNotFound, "{} has no tokenizer in its metadata; give one as --tokenizer", path.string());
}

// nanoGPT keeps its tokenizer in data/DATASET under the root of its repository, and usually saves checkpoints
// one or two levels below that root.
std::vector<Path> nanogpt_folders(const Checkpoint& checkpoint) {
  std::vector<Path> folders = {checkpoint.folder(), checkpoint.folder() / "tokenizer"};
  const std::string dataset = checkpoint.config().spelling("dataset");
  if (!hub::is_safe_file_name(dataset)) return folders;
  const Path own = resolve(checkpoint.folder());
  for (const Path& root : {own, own.parent_path(), own.parent_path().parent_path()}) {
    const Path data = root / "data" / dataset;
    if (std::ranges::count(folders, data) == 0) folders.push_back(data);
  }
  return folders;
}

// Warns and goes on without a tokenizer, since the model can still run on token ids.
std::unique_ptr<Tokenizer> do_without(const Error& error, const Reporter& reporter) {
  log_warning(reporter, fmt::format("going on without a tokenizer: {}", error.what()));
  return nullptr;
}

// Falls back to GPT-2's tokenizer, which nanoGPT uses for any dataset without a meta.pkl.
std::unique_ptr<Tokenizer> nanogpt_default(const Checkpoint& checkpoint, const Reporter& reporter) {
  if (const int64_t size = checkpoint.config().size("vocab_size");
      size < kGpt2Vocabulary || !is_padding(size - kGpt2Vocabulary, size)) {
    log_warning(reporter,
                fmt::format("{} has {} tokens of its own, and its meta.pkl was not found; give that "
                            "file as --tokenizer",
                            checkpoint.path().string(), size));
    return nullptr;
  }
  log_info(reporter, fmt::format("found no meta.pkl, so using the tokenizer of {}", kGpt2));
  try {
    return open_tokenizer(kGpt2, reporter);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kCancelled) throw;
    return do_without(error, reporter);
  }
}

std::unique_ptr<Tokenizer> search_for_tokenizer(const Checkpoint& checkpoint, const ModelOptions& options,
                                                const FolderSearch& search) {
  const bool is_gguf = checkpoint.is_gguf();
  std::vector<Path> folders = is_gguf ? std::vector{checkpoint.path()} : search(checkpoint);
  // Try the folders with a complete set of tokenizer files first. The others are still tried, so that missing
  // files are reported.
  std::ranges::stable_partition(folders, holds_tokenizer);
  for (const Path& folder : folders) {
    std::unique_ptr<Tokenizer> tokenizer;
    try {
      if (is_gguf) {
        tokenizer = load_gguf_tokenizer(folder, options.reporter, options.force,
                                        gguf::tokenizer_overrides(checkpoint));
      } else if (is_folder(folder)) {
        tokenizer = load_tokenizer(folder, options.reporter, options.force);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnsupported) throw;
      return do_without(error, options.reporter);
    }
    if (!tokenizer) continue;
    if (!is_gguf && folder != checkpoint.folder())
      log_info(options.reporter, fmt::format("using the tokenizer in {}", folder.string()));
    return tokenizer;
  }
  return checkpoint.is_nanogpt() ? nanogpt_default(checkpoint, options.reporter) : nullptr;
}

}  // namespace

std::unique_ptr<Tokenizer> open_tokenizer(std::string_view name, const Reporter& reporter, bool force) {
  const ModelLocation location =
      locate_model(name, Need::kTokenizer, HubSettings::from_environment(), reporter, {.force = force});
  if (!location.remote.entry.empty() || !holds_tokenizer(location.path)) {
    if (std::unique_ptr<Tokenizer> stored = open_gguf_tokenizer(location, reporter, force)) return stored;
  }
  return require(load_tokenizer(tokenizer_path(location.path), reporter, force), name);
}

std::vector<Path> own_tokenizer_folders(const Checkpoint& checkpoint) {
  if (checkpoint.folder().empty()) return {};
  if (checkpoint.is_nanogpt()) return nanogpt_folders(checkpoint);
  return {checkpoint.folder(), checkpoint.folder() / "tokenizer"};
}

std::unique_ptr<Tokenizer> tokenizer_for(const Runtime& runtime, const ModelOptions& options,
                                         const FolderSearch& search) {
  std::unique_ptr<Tokenizer> tokenizer =
      options.tokenizer.empty() ? search_for_tokenizer(runtime.checkpoint(), options, search)
                                : open_tokenizer(options.tokenizer, options.reporter, options.force);
  if (tokenizer) check_tokenizer_fit(*tokenizer, runtime, options);
  return tokenizer;
}

std::unique_ptr<Tokenizer> open_model_tokenizer(std::string_view name, const ModelOptions& options) {
  const Reporter& reporter = options.reporter;
  const bool force = options.force;
  const auto refuse_override = [](std::string_view key) {
    fail(ErrorCode::kInvalidArgument,
         "setting {} has no effect here; only a GGUF file's tokenizer.ggml keys do", quote(key));
  };
  Json overrides = Json::object();
  for (const auto& [key, value] : options.overrides) {
    if (!key.starts_with("tokenizer.ggml.")) refuse_override(key);
    overrides.set(key, Json::try_parse(value).value_or(Json(value)));
  }
  const ModelLocation location =
      locate_model(name, Need::kTokenizer, HubSettings::from_environment(), reporter, {.force = force});
  if (std::unique_ptr<Tokenizer> stored = open_gguf_tokenizer(location, reporter, force, overrides))
    return stored;
  if (!options.overrides.empty()) refuse_override(options.overrides[0].first);
  const Path path = tokenizer_path(location.path);
  const bool has_weights =
      path != location.path ||
      (is_folder(path) && !(find_weights(path).empty() && gguf::find_models(path).empty()));
  if (!has_weights || holds_tokenizer(path)) return require(load_tokenizer(path, reporter, force), name);
  return require(search_for_tokenizer(Checkpoint::open(location.path, reporter),
                                      {.reporter = reporter, .force = force}, own_tokenizer_folders),
                 name);
}

}  // namespace telquel
