#include "hub/integrity.h"

#include <algorithm>
#include <exception>
#include <system_error>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/os/memory.h"
#include "base/os/places.h"
#include "base/thread_pool.h"
#include "checkpoint/discovery.h"
#include "formats/safetensors.h"
#include "formats/shard_names.h"
#include "hub/cache.h"
#include "hub/digest.h"
#include "hub/names.h"
#include "hub/selection.h"

namespace telquel::hub {
namespace {

namespace fs = std::filesystem;

// What a hub cache records about a file.
struct Provenance {
  std::string model;               // "owner/name@COMMIT", or "owner/name" for a blob outside any snapshot
  std::optional<RemoteFile> file;  // holds the expected hash, if that is known
};

// Returns the cache's record of `path` if it lies under models--OWNER--NAME/snapshots/COMMIT.
std::optional<Provenance> find_in_snapshot(const Path& path) {
  for (Path folder = path.parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    const std::string commit = folder.filename().string();
    const Path home = folder.parent_path().parent_path();
    const std::optional<std::string> repository = repository_in_folder(home);
    if (!repository || folder.parent_path().filename() != "snapshots" || !is_sha1(commit)) continue;
    Provenance found{.model = fmt::format("{}@{}", *repository, commit)};
    const Listing listing = Cache(home.parent_path(), *repository).read_listing(commit).value_or(Listing());
    if (const auto entry = listing.find(path.lexically_relative(folder).string()); entry != listing.end())
      found.file = entry->second;
    return found;
  }
  return std::nullopt;
}

// Returns the cache's record of `path` if it has the form models--OWNER--NAME/blobs/HASH.
std::optional<Provenance> find_in_blobs(const Path& path) {
  const std::string hash = path.filename().string();
  const std::optional<std::string> repository = repository_in_folder(path.parent_path().parent_path());
  if (!repository || path.parent_path().filename() != "blobs" || !(is_sha1(hash) || is_sha256(hash)))
    return std::nullopt;
  RemoteFile file{.size = size_on_disk(path)};
  (is_sha1(hash) ? file.git_sha1 : file.sha256) = hash;
  return Provenance{.model = *repository, .file = std::move(file)};
}

// Follows symbolic links one at a time, because any path in the chain may be the one that names the
// repository or the hash.
std::optional<Provenance> find_provenance(Path path) {
  constexpr int kMostLinks = 40;
  std::optional<Provenance> known;
  std::error_code error;
  for (int links = 0; links < kMostLinks && !error; ++links) {
    path = resolve(path.parent_path()) / path.filename();
    std::optional<Provenance> here = find_in_snapshot(path);
    if (!here) here = find_in_blobs(path);
    if (here) known = Provenance{.model = known ? known->model : here->model, .file = here->file};
    if (known && known->file) break;
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return known;
}

bool has_right_hash(const Path& path, const RemoteFile& right) {
  constexpr size_t kPiece = size_t{16} << 20;
  if (size_on_disk(path) != right.size) return false;
  Digest digest(right);
  const Mapping mapping = Mapping::of_file(path);
  for (std::span<const std::byte> rest(mapping.data(), mapping.size()); !rest.empty();) {
    const std::span<const std::byte> piece = rest.first(std::min(kPiece, rest.size()));
    populate_file_pages(piece);
    digest.add({reinterpret_cast<const char*>(piece.data()), piece.size()});
    release_file_pages(piece);
    rest = rest.subspan(piece.size());
  }
  return digest.finish() == right.hash();
}

struct FileCheck {
  std::string name;
  std::optional<Provenance> provenance;
  bool intact = false;
  std::exception_ptr error;
};

std::vector<std::string> names_in_use(const Path& folder, const Path& weights) {
  const Listing held = list_model_folder(folder);
  const std::string entry = weights.filename().string();
  const WeightSet set = weights_from(held, {.name = entry});
  std::vector<std::string> names;
  for (const Files& files :
       {set.is_gguf() ? Files() : select_small_files(held), set.small_files, set.adapter}) {
    for (const RemoteFile& file : files) names.push_back(file.name);
  }
  if (is_shard_index(weights)) {
    for (const auto& [shard, tensors] : read_shard_index(weights)) names.push_back(shard);
  } else {
    for (const Path& shard : shard_set(weights)) names.push_back(shard.filename().string());
  }
  std::erase_if(names, [&](const std::string& name) { return !is_file(folder / name); });
  return names;
}

}  // namespace

std::optional<Integrity> check_cached_files(const Path& model) {
  const Path weights = is_folder(model) ? find_weights(model) : model;
  const Path folder = is_folder(model) ? model : model.has_parent_path() ? model.parent_path() : ".";
  std::vector<FileCheck> checks;
  for (const std::string& name : names_in_use(folder, weights))
    checks.push_back({.name = name, .provenance = find_provenance(folder / name)});
  if (std::ranges::none_of(checks, [](const FileCheck& check) { return check.provenance.has_value(); }))
    return std::nullopt;

  // Hash several files in parallel, because one core cannot keep up with a fast disk.
  constexpr int kMostThreads = 8;
  ThreadPool pool(std::min(default_threads(usable_cores(), cgroup_limits()).count, kMostThreads));
  pool.for_each(std::ssize(checks), [&](int64_t item) {
    FileCheck& check = checks[item];
    try {
      if (check.provenance && check.provenance->file)
        check.intact = has_right_hash(folder / check.name, *check.provenance->file);
    } catch (...) {
      check.error = std::current_exception();  // a thread pool task must not throw
    }
  });

  Integrity result;
  for (const FileCheck& check : checks) {
    if (check.error) std::rethrow_exception(check.error);
    if (!check.provenance || !check.provenance->file) {
      result.unchecked.push_back(check.name);
    } else if (check.intact) {
      result.intact.push_back(check.name);
    } else {
      const std::string& source = check.provenance->model;
      result.differing.push_back(
          {.name = check.name,
           .is_weights = is_weights_file(check.name),
           .message = fmt::format("{} does not have the hash that the hub lists for {}; to fetch it again, "
                                  "delete {} and run the model by that name",
                                  check.name, source, resolve(folder / check.name).string())});
    }
  }
  return result;
}

}  // namespace telquel::hub
