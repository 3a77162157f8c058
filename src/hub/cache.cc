#include "hub/cache.h"

#include <system_error>

#include "base/error.h"
#include "hub/names.h"

namespace telquel::hub {
namespace {

namespace fs = std::filesystem;

// The contents of CACHEDIR.TAG, which tells backup tools to skip the folder.
constexpr std::string_view kCacheTag = "Signature: 8a477f597d28d172789f06886806bc55\n";

constexpr std::string_view kFolderPrefix = "models--";

std::string folder_name(std::string_view repository) {
  std::string name = fmt::format("{}{}", kFolderPrefix, repository);
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

}  // namespace

Cache::Cache(const Path& root, std::string_view repository)
    : root_(root),
      folder_(root / folder_name(repository)),
      locks_(root / ".locks" / folder_name(repository)) {}

std::optional<std::string> Cache::read_ref(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  const Path ref = folder_ / "refs" / revision;
  if (!is_file(ref)) return std::nullopt;
  std::string commit = read_file(ref);
  commit.erase(commit.find_last_not_of("\r\n") + 1);
  return is_sha1(commit) ? std::optional(commit) : std::nullopt;
}

void Cache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) == commit) return;
  const Path ref = folder_ / "refs" / revision;
  create_folder(ref.parent_path());
  write_file(ref, commit);
}

std::optional<Listing> Cache::read_listing(const std::string& commit) const {
  try {
    return parse_cached_listing(read_file(folder_ / "trees" / (commit + ".json")));
  } catch (const Error&) {
    // The file is absent, or unreadable because another user's huggingface_hub made it private.
    return std::nullopt;
  }
}

void Cache::write_listing(const std::string& commit, const Listing& listing) const {
  const std::optional<Listing> old = read_listing(commit);
  if (old == listing) return;
  const Path path = folder_ / "trees" / (commit + ".json");
  try {
    // huggingface_hub's cache tools report a repository as damaged if it has no snapshots folder.
    for (const Path& folder : {snapshot(commit), path.parent_path()}) create_folder(folder);
    std::error_code ignored;
    // Remove an unreadable file first, or the new one would inherit a mode that denies the group access.
    if (!old) fs::remove(path, ignored);
    write_file(path, format_cached_listing(listing));
  } catch (const Error&) {
    return;
  }
}

Listing Cache::list_snapshot(const std::string& commit) const {
  const Path folder = snapshot(commit);
  Listing listing;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().lexically_relative(folder).string();
    if (const int64_t size = size_on_disk(entry->path()); size >= 0)
      listing[name] = {.name = name, .size = size};
  }
  return listing;
}

bool Cache::holds(const std::string& commit, const RemoteFile& file) const {
  const int64_t size = size_on_disk(snapshot(commit) / file.name);
  return size >= 0 && (size == file.size || !is_weights_file(file.name));
}

void Cache::create_folders(const std::string& commit) const {
  for (const Path& folder : {snapshot(commit), folder_ / "blobs"}) create_folder(folder);
  // In a shared cache, this user may be unable to create the lock folder or CACHEDIR.TAG. A download needs
  // neither, so errors are ignored.
  std::error_code ignored;
  fs::create_directories(locks_, ignored);
  try {
    if (const Path tag = root_ / "CACHEDIR.TAG"; !is_file(tag)) write_file(tag, kCacheTag);
  } catch (const Error&) {
    return;
  }
}

void Cache::link_into_snapshot(const std::string& commit, const RemoteFile& file) const {
  const Path link = snapshot(commit) / file.name;
  create_folder(link.parent_path());
  std::error_code error;
  fs::remove(link, error);
  fs::create_symlink(blob(file).lexically_relative(link.parent_path()), link, error);
  // On a file system without symbolic links, such as exFAT, the blob is moved into the snapshot instead.
  if (error && error != std::errc::file_exists) fs::rename(blob(file), link, error);
  if (error && !holds(commit, file))
    fail(ErrorCode::kIo, "cannot create {}: {}", link.string(), error.message());
}

void Cache::link_known_weights(const std::string& commit, const Listing& listing) const {
  for (const auto& [name, file] : listing) {
    if (is_weights_file(name) && file.is_well_formed() && size_on_disk(blob(file)) == file.size &&
        !holds(commit, file))
      link_into_snapshot(commit, file);
  }
}

std::optional<std::string> repository_in_folder(const Path& folder) {
  std::string name = folder.filename().string();
  if (!name.starts_with(kFolderPrefix)) return std::nullopt;
  name.erase(0, kFolderPrefix.size());
  if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
  return name;
}

int64_t size_on_disk(const Path& file) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(file, error));
  return error ? -1 : size;
}

void create_folder(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    fail(ErrorCode::kIo, "cannot create {}: {}; set HF_HUB_CACHE to a folder that you can write",
         folder.string(), error.message());
  }
}

}  // namespace telquel::hub
