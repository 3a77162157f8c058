#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace telquel::hub {

struct RemoteFile {
  std::string name;  // its path in the repository
  int64_t size = 0;
  std::string git_sha1;  // the hash of the content, or of the pointer for a Git LFS file
  std::string sha256;    // set only for a Git LFS file
  std::string xet_hash;  // unused here, but huggingface_hub reads it from the same cached listing

  bool operator==(const RemoteFile&) const = default;

  // The hash of the content, which is also the blob's name in the cache.
  const std::string& hash() const { return sha256.empty() ? git_sha1 : sha256; }

  // Whether the name and the hashes are safe to use in paths, and the size is in range.
  bool is_well_formed() const;
};

// The files of one commit, by name. The entries come from the hub unvalidated: see
// RemoteFile::is_well_formed().
using Listing = std::map<std::string, RemoteFile, std::less<>>;

struct Revision {
  std::string commit;
  Listing siblings;  // the hub's "siblings": file names only, and incomplete for a huge repository
};

// These parse the responses to api/models/NAME/revision/REVISION and api/models/NAME/tree/COMMIT. They throw
// kNetwork, naming `origin`, if the response has another form.
Revision parse_revision(std::string_view answer, std::string_view origin);
void add_listing_page(Listing& listing, std::string_view answer, std::string_view origin);

// Parses huggingface_hub's trees/COMMIT.json. Returns nullopt if it is damaged or has another format version.
std::optional<Listing> parse_cached_listing(std::string_view text);
std::string format_cached_listing(const Listing& listing);

}  // namespace telquel::hub
