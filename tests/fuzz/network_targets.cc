// The targets for what comes over a network: a client's bytes, and a hub's answers.

#include <algorithm>

#include "base/error.h"
#include "fuzz/input.h"
#include "fuzz/targets.h"
#include "hub/gguf_choice.h"
#include "hub/names.h"
#include "hub/selection.h"
#include "server/access.h"
#include "server/failure.h"
#include "server/http/request_reader.h"

namespace telquel::fuzz {
namespace {

constexpr int64_t kLargestBody = 100;

struct Received {
  std::vector<server::HttpRequest> requests;
  std::string refusal;
};

Received receive(std::string_view bytes, size_t piece) {
  using Progress = server::RequestReader::Progress;
  server::RequestReader reader(kLargestBody);
  Received received;
  for (Progress progress = Progress::kWaiting; progress != Progress::kRefused; progress = reader.advance()) {
    if (progress == Progress::kWhole) {
      received.requests.push_back(reader.request());
      reader.start_next();
    } else if (progress == Progress::kWaiting) {
      if (bytes.empty()) return received;
      reader.append(bytes.substr(0, piece));
      bytes.remove_prefix(std::min(piece, bytes.size()));
    }
  }
  received.refusal = reader.refusal().reason;
  return received;
}

bool is_same_request(const server::HttpRequest& a, const server::HttpRequest& b) {
  return a.method == b.method && a.path == b.path && a.headers == b.headers && a.body == b.body;
}

void check_access(const server::HttpRequest& request) {
  static const server::Access kAccess({{"key"}, {"box.lan"}, {"https://app.lan"}}, /*on_loopback=*/true);
  for (const auto& [name, value] : kAccess.sharing_headers(request))
    require(value.find_first_of("\r\n") == std::string::npos, "a header that is echoed stays one line");
  try {
    kAccess.check_caller(request);
    kAccess.check_key(request);
  } catch (const server::Failure& failure) {
    refuse(failure.what());
  }
}

void check_inside(const std::string& name) {
  const Path path = (Path("/snapshot") / name).lexically_normal();
  require(path.string().starts_with("/snapshot/") && path.has_filename() && name.find('\0') == name.npos,
          "a name from a hub stays in its folder");
}

void check_cached_copy(const hub::Listing& listing) {
  const std::string text = hub::format_cached_listing(listing);
  const std::optional<hub::Listing> copy = hub::parse_cached_listing(text);
  require(copy && copy->size() == listing.size() && hub::format_cached_listing(*copy) == text,
          "a listing is read from the cache as it was written");
}

}  // namespace

// What a client sends. A line break stands for CRLF, and ~ for a bare LF.
void try_http(std::string_view input) {
  std::string bytes;
  for (const char c : input) bytes += c == '\n' ? "\r\n" : std::string(1, c == '~' ? '\n' : c);
  const Received whole = receive(bytes, bytes.size());
  for (const size_t piece : {1, 7}) {
    require(std::ranges::equal(receive(bytes, piece).requests, whole.requests, is_same_request),
            "requests read the same however they are cut");
  }
  for (const server::HttpRequest& request : whole.requests) {
    require(std::ssize(request.body) <= kLargestBody, "a body is within its limit");
    check_access(request);
  }
  if (!whole.refusal.empty()) refuse(whole.refusal);
  if (whole.requests.empty()) refuse("has no whole request");
}

// A model's name; then the hub's answers "revision" and "tree", the cache's "listing", and any shard index.
void try_hub(std::string_view input) {
  auto sections = sections_of(input);
  const std::optional<hub::ModelName> name = hub::parse_model_name(sections[""]);
  if (!name) refuse("names no model");
  check_inside(name->repository);
  check_inside(name->revision);
  check_inside(hub::parse_revision(sections["revision"], "the hub").commit);

  hub::Listing listing = hub::parse_cached_listing(sections["listing"]).value_or(hub::Listing());
  hub::add_listing_page(listing, sections["tree"], "the hub");
  hub::Files files = hub::select_small_files(listing);
  const hub::WeightSet weights =
      name->tag.empty() ? hub::select_weights(listing, name->repository)
                        : hub::weights_from(listing, hub::choose_gguf(listing, name->repository, name->tag));
  std::ranges::copy(weights.small_files, std::back_inserter(files));
  std::ranges::copy(weights.shards(listing, unpack(input)->path()), std::back_inserter(files));
  for (const hub::RemoteFile& file : files) {
    if (!file.is_well_formed()) refuse("describes a file badly");
    check_inside(file.name);
    check_inside(file.hash());
  }
  std::erase_if(listing, [](const auto& entry) { return !entry.second.is_well_formed(); });
  check_cached_copy(listing);
}

}  // namespace telquel::fuzz
