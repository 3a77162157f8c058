#include "hub/locate.h"

#include <algorithm>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "base/os/places.h"
#include "base/os/temporary_folder.h"
#include "checkpoint/adapter.h"
#include "checkpoint/discovery.h"
#include "hub/download.h"
#include "hub/gguf_choice.h"
#include "hub/missing.h"

namespace telquel {
namespace hub {
namespace {

Files join(Files first, const Files& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A truncated listing usually lacks the config, the vocabulary or the weights, so a listing without one of
// them is requested again.
bool has_usual_files(const Listing& listing) {
  return has_config(listing) && has_vocabulary(listing) && has_weights(listing);
}

// Returns the first config or tokenizer file that the revision's own file list (`siblings`) names but
// `listing` lacks, which shows that the listing is truncated.
std::optional<std::string> find_unlisted(const Revision& revision, const Listing& listing) {
  for (const RemoteFile& file : select_small_files(revision.siblings)) {
    if (!listing.contains(file.name)) return file.name;
  }
  return std::nullopt;
}

// A cached snapshot that can be used without the network.
struct CachedModel {
  std::string commit;
  // The hub's list of the commit's files. It is empty if the tool that downloaded them did not cache a
  // listing.
  Listing listing;
  Files missing;  // config, tokenizer or adapter files that the listing has and the snapshot lacks

  bool is_complete() const { return has_vocabulary(listing) && missing.empty(); }
};

// A GGUF model whose parts are all in the cache.
struct CachedGguf {
  Path snapshot;
  std::string name;  // of its first part
  bool is_certain;   // false if the name might choose another file among all those of the repository
};

// The files of a commit that must be fetched for the caller's Need.
struct Selection {
  Files small_files;
  std::optional<WeightSet> weights;
  Files shards;
};

// Finds the model with a given hub name in the cache, or downloads it.
class Locator {
 public:
  Locator(const ModelName& name, Need need, const HubSettings& settings, const Reporter& reporter,
          const FetchOptions& options)
      : name_(name),
        options_(options),
        need_(need),
        settings_(settings),
        reporter_(reporter),
        cache_(settings.cache, name.repository) {}

  ModelLocation locate() const {
    const std::optional<CachedModel> cached = name_.tag.empty() ? find_cached() : std::nullopt;
    const bool may_have_moved = name_.has_revision && !is_sha1(name_.revision);
    if (cached && cached->is_complete() && !may_have_moved) return {.path = cache_.snapshot(cached->commit)};
    const std::optional<CachedGguf> gguf = cached ? std::nullopt : find_cached_gguf();
    if (gguf && (settings_.offline || (gguf->is_certain && !may_have_moved))) return use(*gguf);
    if (settings_.offline) {
      if (cached) return settle_for(*cached, "unset HF_HUB_OFFLINE to fetch it");
      fail(ErrorCode::kNotFound,
           "{}{}{}@{} is not a file or a folder, and is not wholly in the cache at {}; unset "
           "HF_HUB_OFFLINE to download it",
           name_.repository, name_.tag.empty() ? "" : ":", name_.tag, name_.revision, cache_.root().string());
    }
    try {
      return download(cached, gguf.has_value());
    } catch (const Error& error) {
      if (!(cached || gguf) || error.code() == ErrorCode::kCancelled) throw;
      ModelLocation location = gguf ? use(*gguf) : settle_for(*cached, error.what());
      log_warning(reporter_, fmt::format("using the cached copy of {}: {}", name_.repository, error.what()));
      return location;
    }
  }

 private:
  // Without a tag, other weights are preferred to GGUF files, and so are a tokenizer's own files.
  bool wants_gguf(const Listing& listing) const {
    if (!name_.tag.empty()) return true;
    if (need_ == Need::kTokenizer && has_vocabulary(listing)) return false;
    return !has_weights(listing) && !listing.contains("adapter_config.json") && has_gguf_model(listing);
  }

  Files gguf_parts(const Listing& listing) const {
    return weights_from(listing, choose_gguf(listing, name_.repository, name_.tag)).shards(listing, {});
  }

  // Returns the first part of the GGUF model that the name chooses from `listing`, if every part is cached.
  std::optional<std::string> find_held_gguf(const std::string& commit, const Listing& listing) const {
    try {
      const Files parts = wants_gguf(listing) ? gguf_parts(listing) : Files();
      const auto is_held = [&](const RemoteFile& part) { return cache_.holds(commit, part); };
      if (!parts.empty() && std::ranges::all_of(parts, is_held)) return parts[0].name;
    } catch (const Error&) {
      return std::nullopt;  // download() will look at a fresh listing, and report what is wrong
    }
    return std::nullopt;
  }

  // Chooses among the hub's files if their listing is cached, and else among the files that are here. Other
  // programs, such as llama.cpp, download into this cache without a listing.
  std::optional<CachedGguf> find_cached_gguf() const {
    const std::optional<std::string> commit = cache_.read_ref(name_.revision);
    if (!commit) return std::nullopt;
    const Path snapshot = cache_.snapshot(*commit);
    const bool has_tag = !is_default_tag(name_.tag);
    if (const std::optional<Listing> listed = cache_.read_listing(*commit)) {
      if (const auto name = find_held_gguf(*commit, *listed)) return CachedGguf{snapshot, *name, true};
      if (has_tag || !wants_gguf(*listed)) return std::nullopt;
    }
    const std::optional<std::string> name = find_held_gguf(*commit, cache_.list_snapshot(*commit));
    return name ? std::optional(CachedGguf{snapshot, *name, has_tag}) : std::nullopt;
  }

  void announce_default(const std::string& file) const {
    if (!is_default_tag(name_.tag)) return;
    log_info(reporter_, fmt::format("using {0} of {1}; to choose another file, write {1}:TAG", quote(file),
                                    name_.repository));
  }

  ModelLocation use(const CachedGguf& cached) const {
    announce_default(cached.name);
    return {.path = cached.snapshot / cached.name};
  }

  bool holds_weights(const std::string& commit, const Listing& listing) const {
    try {
      const WeightSet weights = select_weights(listing, name_.repository);
      return std::ranges::all_of(join(weights.small_files, weights.shards(listing, cache_.snapshot(commit))),
                                 [&](const RemoteFile& file) { return cache_.holds(commit, file); });
    } catch (const Error&) {
      return false;  // download() will repair the snapshot, or report what is wrong
    }
  }

  // Whether moving the ref to `commit` would replace a snapshot that has all its weights with one that does
  // not.
  bool would_hide_weights(const std::string& commit, const Listing& listing) const {
    const std::optional<std::string> old = cache_.read_ref(name_.revision);
    return old && holds_weights(*old, cache_.list_snapshot(*old)) && !holds_weights(commit, listing);
  }

  // Returns the required files of `listing` that the snapshot lacks, or nullopt if it lacks required weights.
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
    std::optional<Listing> listed = cache_.read_listing(*commit);
    // A cached listing with no weights, for a snapshot that has some, must have been truncated.
    if (listed && has_weights(held) && !has_weights(*listed)) listed.reset();
    const std::optional<Files> missing = find_missing(*commit, listed ? *listed : held);
    if (!missing) return std::nullopt;
    return CachedModel{.commit = *commit, .listing = listed.value_or(Listing()), .missing = *missing};
  }

  bool is_vital(const CachedModel& cached, const RemoteFile& missing) const {
    const Path snapshot = cache_.snapshot(cached.commit);
    return absence_changes_tokens(missing.name, snapshot) ||
           (need_ != Need::kTokenizer && absence_changes_model(missing.name, snapshot));
  }

  // Uses an incomplete cached copy, with a warning or an error for each missing file. `obstacle` says why
  // those files cannot be downloaded.
  ModelLocation settle_for(const CachedModel& cached, std::string_view obstacle) const {
    for (const RemoteFile& file : cached.missing) {
      const std::string lacks = fmt::format("the cached copy of {} lacks {}", name_.repository, file.name);
      if (!is_vital(cached, file)) {
        log_warning(reporter_, lacks);
        continue;
      }
      const std::string problem = fmt::format("{}, which changes the result; {}", lacks, obstacle);
      refuse_unless_forced(options_.force, reporter_, ErrorCode::kNotFound, problem);
    }
    return {.path = cache_.snapshot(cached.commit)};
  }

  // Selects the files that are needed. It also downloads the small ones (configs, tokenizer and shard index),
  // since the index is needed to know which shards there are.
  Selection select(const Downloader& downloader, const Listing& listing) const {
    if (wants_gguf(listing)) {
      Files parts = gguf_parts(listing);
      return {.weights = weights_from(listing, parts[0]), .shards = std::move(parts)};
    }
    Selection selection{.small_files = select_small_files(listing)};
    if (need_ != Need::kTokenizer) {
      if (const auto adapter = listing.find("adapter_config.json");
          adapter != listing.end() && !has_weights(listing)) {
        downloader.fetch({adapter->second});
        refuse_lone_adapter(cache_.snapshot(downloader.commit));
      }
      selection.weights = select_weights(listing, name_.repository);
      selection.small_files = join(selection.small_files, selection.weights->small_files);
    }
    downloader.fetch(selection.small_files);
    if (selection.weights)
      selection.shards = selection.weights->shards(listing, cache_.snapshot(downloader.commit));
    return selection;
  }

  // A faulty hub or mirror may return an empty or truncated listing. So this always requests a fresh listing,
  // and requests it a second time before reporting that something is missing. A listing that leads to an
  // error is not cached. The files of a commit never change, so each new listing is merged into `listing`.
  Selection list_and_select(const Downloader& downloader, const Revision& revision, Client::Patience patience,
                            Listing& listing) const {
    const auto list = [&] {
      Listing fresh = downloader.client.list_files(revision.commit, patience);
      fresh.merge(listing);
      listing = std::move(fresh);
    };
    list();
    const auto is_listed = [&](const auto& sibling) { return listing.contains(sibling.first); };
    if ((has_usual_files(listing) || (wants_gguf(listing) && has_gguf_model(listing))) &&
        std::ranges::all_of(revision.siblings, is_listed)) {
      try {
        return select(downloader, listing);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::kUnsupported && error.code() != ErrorCode::kBadFile) throw;
      }
    }
    list();
    if (const std::optional<std::string> unlisted = find_unlisted(revision, listing)) {
      fail(ErrorCode::kNetwork,
           "{} has {}, but the hub's listing leaves it out; try again, or check HF_ENDPOINT",
           name_.repository, quote(*unlisted));
    }
    return select(downloader, listing);
  }

  // Points the cache's refs/REVISION file at `commit`. In a shared cache that file may belong to another
  // user, so a failure is only a warning: this run can still use the snapshot.
  void record_ref(const std::string& commit) const {
    try {
      cache_.write_ref(name_.revision, commit);
    } catch (const Error& error) {
      log_warning(reporter_, fmt::format("the cache does not record that {}@{} is now {}: {}",
                                         name_.repository, name_.revision, commit, error.what()));
    }
  }

  ModelLocation download_gguf(const Downloader& downloader, const Listing& listing,
                              const Files& parts) const {
    const std::string& commit = downloader.commit;
    const Path first = cache_.snapshot(commit) / parts[0].name;
    const auto own_name = [](const std::string& name) { return Path(name).filename().string(); };
    const auto with_headers = [&] {
      ModelLocation location{.path = first.parent_path(), .remote = {.entry = own_name(parts[0].name)}};
      for (auto& [name, header] :
           downloader.fetch_headers(need_ == Need::kTokenizer ? Files{parts[0]} : parts))
        location.remote.headers[own_name(name)] = std::move(header);
      return location;
    };
    const auto is_whole = [&] {
      return std::ranges::all_of(parts, [&](const RemoteFile& part) { return cache_.holds(commit, part); });
    };
    for (const RemoteFile& part : parts) downloader.client.check_entry(part);
    announce_default(parts[0].name);
    // The repository's other quantisations stay usable when the ref moves, unless they have changed.
    cache_.link_known_weights(commit, listing);
    if (need_ == Need::kEverything && options_.check_gguf && !is_whole()) options_.check_gguf(with_headers());
    Files wanted = parts;
    std::erase_if(wanted, [&](const RemoteFile& part) {
      return need_ != Need::kEverything && !options_.shards.contains(own_name(part.name));
    });
    downloader.fetch(wanted);
    if (is_whole() ? !would_hide_weights(commit, listing) : !cache_.read_ref(name_.revision))
      record_ref(commit);
    return is_whole() ? ModelLocation{.path = first} : with_headers();
  }

  ModelLocation download(const std::optional<CachedModel>& cached, bool has_cached_gguf) const {
    const auto vital = [&](const RemoteFile& file) { return is_vital(*cached, file); };
    const Client::Patience patience =
        has_cached_gguf || (cached && std::ranges::none_of(cached->missing, vital)) ? Client::Patience::kBrief
                                                                                    : Client::Patience::kFull;
    Client client(name_, settings_, reporter_);
    const Revision revision = client.resolve_revision(patience);
    const std::string& commit = revision.commit;
    const Path snapshot = cache_.snapshot(commit);
    const bool is_current = cached && cached->commit == commit;
    if (is_current && cached->is_complete() && !find_unlisted(revision, cached->listing))
      return {.path = snapshot};

    const Downloader downloader{.client = client, .cache = cache_, .commit = commit, .reporter = reporter_};
    Listing listing = cache_.read_listing(commit).value_or(Listing());
    const auto [small_files, weights, shards] =
        list_and_select(downloader, revision, is_current ? patience : Client::Patience::kFull, listing);
    const auto is_well_formed = [](const auto& entry) { return entry.second.is_well_formed(); };
    const bool is_gguf = weights && weights->is_gguf();
    if ((is_gguf || !small_files.empty()) && std::ranges::all_of(listing, is_well_formed))
      cache_.write_listing(commit, listing);
    if (is_gguf) return download_gguf(downloader, listing, shards);

    const auto is_held = [&](const RemoteFile& file) { return cache_.holds(commit, file); };
    if (options_.check && has_config(listing) && !std::ranges::all_of(shards, is_held))
      options_.check(snapshot);
    const Files adapter = weights ? weights->adapter : Files{};
    Files whole = shards;
    if (need_ != Need::kEverything && !(weights && weights->is_pickled()))
      std::erase_if(whole, [&](const RemoteFile& file) { return !options_.shards.contains(file.name); });
    downloader.fetch(join(adapter, whole));

    // The cache's refs/REVISION file is updated last, so that a failed download leaves the old snapshot in
    // use.
    if (std::ranges::all_of(shards, is_held)) {
      if (weights || !would_hide_weights(commit, listing)) record_ref(commit);
      return {.path = snapshot};
    }
    log_info(reporter_, fmt::format("reading the headers of {} from the hub", name_.repository));
    RemoteWeights remote{downloader.fetch_headers(shards), weights->entry.name};
    if (!cache_.read_ref(name_.revision)) record_ref(commit);
    return {.path = snapshot, .remote = std::move(remote)};
  }

  const ModelName& name_;
  const FetchOptions& options_;
  Need need_;
  const HubSettings& settings_;
  const Reporter& reporter_;
  Cache cache_;
};

}  // namespace
}  // namespace hub

ModelLocation locate_model(std::string_view model, Need need, const HubSettings& settings,
                           const Reporter& reporter, const FetchOptions& options) {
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
  return hub::Locator(*name, need, settings, reporter, options).locate();
}

}  // namespace telquel
