#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/os/file.h"
#include "hub/listing.h"

namespace telquel::hub {

// One repository in huggingface_hub's cache:
//   models--OWNER--NAME/refs/REVISION            a commit
//   models--OWNER--NAME/trees/COMMIT.json        its listing
//   models--OWNER--NAME/snapshots/COMMIT/FILE    a link to a blob
//   models--OWNER--NAME/blobs/HASH               with ".incomplete" until it is checked
//   .locks/models--OWNER--NAME/HASH.lock
// The commits and files passed to its methods become paths, so the caller must have validated them.
class Cache {
 public:
  Cache(const Path& root, std::string_view repository);

  const Path& root() const { return root_; }
  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash(); }
  Path partial_blob(const RemoteFile& file) const { return blob(file) += ".incomplete"; }
  Path lock(const RemoteFile& file) const { return locks_ / (file.hash() + ".lock"); }

  std::optional<std::string> read_ref(const std::string& revision) const;
  void write_ref(const std::string& revision, const std::string& commit) const;

  std::optional<Listing> read_listing(const std::string& commit) const;
  // Does nothing if this user may not write the file, since the listing can always be downloaded again.
  void write_listing(const std::string& commit, const Listing& listing) const;

  // Lists the files that the snapshot folder holds now, with names and sizes but no hashes.
  Listing list_snapshot(const std::string& commit) const;

  // Whether the snapshot has the file. Weights must have their listed size. Other files may have any size,
  // because people edit them in place.
  bool holds(const std::string& commit, const RemoteFile& file) const;

  // Links the snapshot to each weights file in `listing` that was downloaded for another commit.
  void link_known_weights(const std::string& commit, const Listing& listing) const;

  void create_folders(const std::string& commit) const;
  void link_into_snapshot(const std::string& commit, const RemoteFile& file) const;

 private:
  Path root_;
  Path folder_;
  Path locks_;
};

// Returns "owner/name" for a folder named models--owner--name, and nullopt for any other.
std::optional<std::string> repository_in_folder(const Path& folder);

// The file's size in bytes, or -1 if there is no such file.
int64_t size_on_disk(const Path& file);

// Creates a folder and those above it, or throws kIo.
void create_folder(const Path& folder);

}  // namespace telquel::hub
