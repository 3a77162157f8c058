#include "hub/listing.h"

#include "base/error.h"
#include "base/json/json.h"
#include "hub/names.h"

namespace telquel::hub {
namespace {

// Together these two limits keep the sum of a listing's sizes below 2^63.
constexpr int64_t kLargestFile = int64_t{1} << 43;
constexpr size_t kMostFiles = size_t{1} << 19;

constexpr int kCachedListingVersion = 1;

// Null if the text is not JSON.
Json parse_or_null(std::string_view text) { return Json::try_parse(text).value_or(Json()); }

std::string text_of(const Json& object, const char* key) {
  return object[key].is_string() ? object[key].text : "";
}

int64_t size_of(const Json& object) { return object["size"].as<int64_t>().value_or(-1); }

[[noreturn]] void fail_unlike_a_hub(std::string_view origin, std::string_view expected,
                                    std::string_view answer) {
  fail(ErrorCode::kNetwork, "{} did not answer with {} but with {}; check HF_ENDPOINT and the proxy", origin,
       expected, quote(answer));
}

}  // namespace

bool RemoteFile::is_well_formed() const {
  return is_safe_file_name(name) && size >= 0 && size <= kLargestFile && is_sha1(git_sha1) &&
         (sha256.empty() || is_sha256(sha256));
}

Revision parse_revision(std::string_view answer, std::string_view origin) {
  const Json document = parse_or_null(answer);
  Revision revision{.commit = text_of(document, "sha")};
  if (!is_sha1(revision.commit))
    fail_unlike_a_hub(origin, "a commit", revision.commit.empty() ? answer : revision.commit);
  for (const Json& sibling : document["siblings"].items) {
    if (const std::string name = text_of(sibling, "rfilename"); is_safe_file_name(name))
      revision.siblings[name] = {.name = name};
  }
  return revision;
}

void add_listing_page(Listing& listing, std::string_view answer, std::string_view origin) {
  const Json page = parse_or_null(answer);
  if (!page.is_array()) fail_unlike_a_hub(origin, "a list of files", answer);
  for (const Json& entry : page.items) {
    if (text_of(entry, "type") != "file") continue;
    const std::string name = text_of(entry, "path");
    listing[name] = {.name = name,
                     .size = size_of(entry),
                     .git_sha1 = text_of(entry, "oid"),
                     .sha256 = text_of(entry["lfs"], "oid"),
                     .xet_hash = text_of(entry, "xetHash")};
  }
  if (listing.size() > kMostFiles)
    fail(ErrorCode::kNetwork, "{} lists more than {} files", origin, kMostFiles);
}

std::optional<Listing> parse_cached_listing(std::string_view text) {
  const Json document = parse_or_null(text);
  const Json& files = document["files"];
  if (document["format_version"].as<int>() != kCachedListingVersion || !files.is_object())
    return std::nullopt;
  Listing listing;
  for (const std::string& name : files.keys) {
    const Json& entry = files[name];
    const RemoteFile& file = listing[name] = {.name = name,
                                              .size = size_of(entry),
                                              .git_sha1 = text_of(entry, "blob_id"),
                                              .sha256 = text_of(entry, "lfs_sha256"),
                                              .xet_hash = text_of(entry, "xet_hash")};
    if (!file.is_well_formed() || listing.size() > kMostFiles) return std::nullopt;
  }
  return listing;
}

std::string format_cached_listing(const Listing& listing) {
  Json files = Json::object();
  for (const auto& [name, file] : listing) {
    Json& entry = files.slot(name).set("size", file.size).set("blob_id", file.git_sha1);
    if (!file.sha256.empty()) entry.set("lfs_sha256", file.sha256).set("lfs_size", file.size);
    if (!file.xet_hash.empty()) entry.set("xet_hash", file.xet_hash);
  }
  return Json::object({{"format_version", kCachedListingVersion}})
      .set("files", std::move(files))
      .dump(Json::kIndented);
}

}  // namespace telquel::hub
