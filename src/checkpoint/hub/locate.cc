#include "checkpoint/hub/locate.h"

#include <algorithm>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "base/places.h"
#include "base/temporary_folder.h"
#include "checkpoint/discovery.h"
#include "checkpoint/hub/download.h"

namespace telquel {
namespace hub {
namespace {

Files join(Files first, const Files& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A snapshot that can serve a need without the network.
struct CachedModel {
  Path folder;
  bool complete = false;  // by the hub's listing, which not every Python download leaves behind
  Files missing;          // optional files that the listing has and the snapshot lacks
};

// Finds one hub name in the cache or on the hub.
class Locator {
 public:
  Locator(const ModelName& name, Need need, const HubSettings& settings, const Reporter& reporter,
          const std::set<std::string>& wanted)
      : name_(name),
        wanted_(wanted),
        need_(need),
        settings_(settings),
        reporter_(reporter),
        cache_(settings.cache, name.repository) {}

  ModelLocation locate() const {
    const std::optional<CachedModel> cached = find_cached();
    const bool may_have_moved = name_.has_revision && !is_sha1(name_.revision);
    if (cached && cached->complete && !may_have_moved) return {.path = cached->folder};
    if (settings_.offline) {
      if (cached) return settle_for(*cached);
      fail(ErrorCode::kNotFound,
           "{}@{} is not a file or a folder, and is not wholly in the cache at {}; unset HF_HUB_OFFLINE to "
           "download it",
           name_.repository, name_.revision, cache_.root().string());
    }
    try {
      return download(cached ? Client::Patience::kBrief : Client::Patience::kFull);
    } catch (const Error& error) {
      if (!cached || error.code() == ErrorCode::kCancelled) throw;
      log_warning(reporter_, fmt::format("using the cached copy of {}: {}", name_.repository, error.what()));
      return settle_for(*cached);
    }
  }

 private:
  bool holds_weights(const std::string& commit, const Listing& listing) const {
    try {
      const WeightSet weights = select_weights(listing, name_.repository);
      return std::ranges::all_of(join(weights.small_files, weights.shards(listing, cache_.snapshot(commit))),
                                 [&](const RemoteFile& file) { return cache_.holds(commit, file); });
    } catch (const Error&) {
      return false;  // download() mends it, or says what is wrong
    }
  }

  // Whether moving the ref to `commit` would leave a whole model for one that is not.
  bool would_hide_weights(const std::string& commit, const Listing& listing) const {
    const std::optional<std::string> old = cache_.read_ref(name_.revision);
    return old && holds_weights(*old, cache_.list_snapshot(*old)) && !holds_weights(commit, listing);
  }

  // What the snapshot lacks of the files that `listing` makes necessary; nothing if that includes weights.
  std::optional<Files> find_missing(const std::string& commit, const Listing& listing) const {
    if (need_ != Need::kTokenizer && !holds_weights(commit, listing)) return std::nullopt;
    Files missing = select_small_files(listing);
    if (need_ != Need::kTokenizer) missing = join(missing, select_weights(listing, name_.repository).adapter);
    std::erase_if(missing, [&](const RemoteFile& file) { return cache_.holds(commit, file); });
    return missing;
  }

  std::optional<CachedModel> find_cached() const {
    const std::optional<std::string> commit = cache_.read_ref(name_.revision);
    if (!commit) return std::nullopt;
    const Listing held = cache_.list_snapshot(*commit);
    if (need_ == Need::kTokenizer ? !has_vocabulary(held) : !has_config(held)) return std::nullopt;
    const std::optional<Listing> listed = cache_.read_listing(*commit);
    const std::optional<Files> missing = find_missing(*commit, listed ? *listed : held);
    if (!missing) return std::nullopt;
    return CachedModel{
        .folder = cache_.snapshot(*commit), .complete = listed && missing->empty(), .missing = *missing};
  }

  ModelLocation settle_for(const CachedModel& cached) const {
    for (const RemoteFile& file : cached.missing) {
      log_warning(reporter_, fmt::format("the cached copy of {} lacks {}", name_.repository, file.name));
    }
    return {.path = cached.folder};
  }

  Listing list_files(Client& client, const std::string& commit) const {
    if (std::optional<Listing> cached = cache_.read_listing(commit)) return std::move(*cached);
    Listing listing = client.list_files(commit);
    if (std::ranges::all_of(listing, [](const auto& entry) { return entry.second.is_well_formed(); })) {
      // Python's cache tools take a repository without a snapshots folder for a damaged one.
      cache_.create_folders(commit);
      cache_.write_listing(commit, listing);
    }
    return listing;
  }

  ModelLocation download(Client::Patience patience) const {
    Client client(name_, settings_, reporter_);
    const std::string commit = client.resolve_revision(patience);
    const Listing listing = list_files(client, commit);
    const Downloader downloader{.client = client, .cache = cache_, .commit = commit, .reporter = reporter_};
    const Path snapshot = cache_.snapshot(commit);

    std::optional<WeightSet> weights;
    if (need_ != Need::kTokenizer) weights = select_weights(listing, name_.repository);
    const Files small_files =
        join(select_small_files(listing), weights ? join(weights->small_files, weights->adapter) : Files{});
    downloader.fetch(small_files);
    const Files shards = weights ? weights->shards(listing, snapshot) : Files{};
    const bool lacks_headers = weights && weights->is_pickled();
    Files whole = shards;
    if (need_ != Need::kEverything && !lacks_headers)
      std::erase_if(whole, [&](const RemoteFile& file) { return !wanted_.contains(file.name); });
    downloader.fetch(whole);

    // The ref moves last, so that an update that fails leaves the old snapshot in use.
    if (std::ranges::all_of(shards, [&](const RemoteFile& file) { return cache_.holds(commit, file); })) {
      if (weights || !would_hide_weights(commit, listing)) cache_.write_ref(name_.revision, commit);
      return {.path = snapshot};
    }
    auto folder = std::make_shared<TemporaryFolder>();
    log_info(reporter_, fmt::format("reading the headers of {} from the hub", name_.repository));
    downloader.fetch_headers(join(small_files, shards), *folder);
    if (!cache_.read_ref(name_.revision)) cache_.write_ref(name_.revision, commit);
    return {.path = folder->path(), .keep_alive = std::move(folder)};
  }

  const ModelName& name_;
  const std::set<std::string>& wanted_;  // shards, whatever the need
  Need need_;
  const HubSettings& settings_;
  const Reporter& reporter_;
  Cache cache_;
};

}  // namespace
}  // namespace hub

ModelLocation locate_model(std::string_view model, Need need, const HubSettings& settings,
                           const Reporter& reporter, const std::set<std::string>& shards) {
  std::error_code error;
  const Path path = std::filesystem::exists(model, error) ? Path(model) : expand_home(model);
  if (is_folder(path) && (need != Need::kTokenizer || !holds_tokenizer(path))) {
    const Path folder = find_checkpoint(path, reporter).value_or(path);
    if (folder != path) log_info(reporter, fmt::format("using the checkpoint {}", folder.string()));
    return {.path = folder};
  }
  if (std::filesystem::exists(path, error)) return {.path = path};

  const std::optional<hub::ModelName> name = hub::parse_model_name(model);
  if (!name && error) fail(ErrorCode::kIo, "cannot open {}: {}", quote(model), error.message());
  if (!name || std::filesystem::is_symlink(path, error)) {
    fail(ErrorCode::kNotFound,
         "{}: no such file or folder; give a path, or a hub name such as openai-community/gpt2",
         quote(model));
  }
  if (!name->has_revision && is_folder(path.parent_path())) {
    fail(ErrorCode::kNotFound, "{}: no such file or folder; for the hub's model of that name, write {}@main",
         quote(model), model);
  }
  if (settings.cache.empty()) {
    fail(ErrorCode::kInvalidArgument, "there is no cache folder to put {} in; set HF_HOME or HOME", model);
  }
  return hub::Locator(*name, need, settings, reporter, shards).locate();
}

}  // namespace telquel
