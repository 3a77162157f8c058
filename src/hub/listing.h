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
  std::string git_sha1;  // of the content, or for a large file of its pointer
  std::string sha256;    // large files only
  std::string xet_hash;  // unused here; kept for Python, which shares the listing

  bool operator==(const RemoteFile&) const = default;

  // The hash of the content, which is also the blob's name in the cache.
  const std::string& hash() const { return sha256.empty() ? git_sha1 : sha256; }

  // Whether the name, the size and the hashes are safe to act on.
  bool is_well_formed() const;
};

// The files of one commit, by name. Entries are as the hub gave them, well formed or not.
using Listing = std::map<std::string, RemoteFile, std::less<>>;

struct Revision {
  std::string commit;
  Listing siblings;  // its files by name alone, if the hub said; in a very large repository, only some
};

// The answers of api/models/NAME/revision/REVISION and api/models/NAME/tree/COMMIT. They throw kNetwork,
// naming `origin`, for anything else.
Revision parse_revision(std::string_view answer, std::string_view origin);
void add_listing_page(Listing& listing, std::string_view answer, std::string_view origin);

// huggingface_hub's trees/COMMIT.json. A damaged file or another version gives nothing.
std::optional<Listing> parse_cached_listing(std::string_view text);
std::string format_cached_listing(const Listing& listing);

}  // namespace telquel::hub
