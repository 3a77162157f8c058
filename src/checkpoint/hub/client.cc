#include "checkpoint/hub/client.h"

#include <algorithm>
#include <thread>

#include "base/error.h"

namespace telquel::hub {
namespace {

constexpr int kRetries = 3;  // in a row, with no new bytes between them
constexpr std::chrono::seconds kBriefTimeout{3};
constexpr size_t kLargestDocument = size_t{64} << 20;
constexpr int kMostPages = 1000;

bool succeeded(const HttpResponse& response) {
  return response.failure.empty() && (response.status == 200 || response.status == 206);
}

bool may_pass(const HttpResponse& response) {
  if (!response.failure.empty()) return response.worth_retrying;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

}  // namespace

Client::Client(ModelName name, const HubSettings& settings, const Reporter& reporter)
    : name_(std::move(name)),
      settings_(settings),
      reporter_(reporter),
      endpoint_(settings.endpoint.substr(0, settings.endpoint.find_last_not_of('/') + 1)),
      http_(settings) {}

std::string Client::resolve_revision(Patience patience) {
  if (is_sha1(name_.revision)) return name_.revision;
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", endpoint_, name_.repository,
                                      escape_for_url(name_.revision));
  return parse_commit(get_document(url, patience).text, http_.origin());
}

Listing Client::list_files(const std::string& commit) {
  try {
    return list_revision(commit);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound || is_sha1(name_.revision)) throw;
  }
  // Some mirrors list a branch by its name alone. That is the commit's listing if the branch has not moved.
  Listing listing = list_revision(name_.revision);
  if (resolve_revision(Patience::kFull) != commit) {
    fail(ErrorCode::kNetwork, "{} changed on {} while its files were listed; try again", name_.repository,
         http_.origin());
  }
  return listing;
}

Listing Client::list_revision(const std::string& revision) {
  Listing listing;
  std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true", endpoint_, name_.repository,
                                escape_for_url(revision));
  for (int page = 0; page < kMostPages; ++page) {
    const Document document = get_document(url, Patience::kFull);
    add_listing_page(listing, document.text, http_.origin());
    if (document.next_page.empty()) return listing;
    url = document.next_page;
  }
  fail(ErrorCode::kNetwork, "{} lists the files of {} without end", http_.origin(), name_.repository);
}

void Client::read(const std::string& commit, const RemoteFile& file, ByteRange range,
                  const std::function<void(std::string_view)>& sink) {
  const std::string url =
      fmt::format("{}/{}/resolve/{}/{}", endpoint_, name_.repository, commit, escape_for_url(file.name, "/"));
  const std::string subject = fmt::format("{} of {}", file.name, name_.repository);
  int failures = 0;
  const BodySink take = [&](int64_t offset, std::string_view bytes) {
    const int64_t end = offset + std::ssize(bytes);
    if (end > file.size) {
      fail(ErrorCode::kNetwork, "{} is longer than its listed {} bytes; check HF_ENDPOINT and the proxy",
           subject, file.size);
    }
    if (const int64_t fresh = std::min(end, range.end) - range.begin; fresh > 0) {
      sink(bytes.substr(range.begin - offset, fresh));
      range.begin += fresh;
      failures = 0;
    }
    return end <= range.end;
  };
  while (range.begin < range.end) {
    HttpRequest request{.url = url, .stall_timeout = settings_.stall_timeout};
    if (range.begin > 0 || range.end < file.size) request.range = range;
    HttpResponse response = http_.get(request, take);
    if (range.begin == range.end) return;
    if (succeeded(response) || response.status == 416) {
      response.failure = fmt::format("it ended after {} of {} bytes; try again", range.begin, file.size);
      response.worth_retrying = true;
    }
    pause_before_retry(response, subject, ++failures);
  }
}

void Client::check_entry(const RemoteFile& file) const {
  if (file.is_well_formed()) return;
  if (file.hash().starts_with('*')) fail_as_gated();  // the hub hides hashes from those without access
  fail(ErrorCode::kNetwork, "{} lists {} with an invalid size ({}) or hash ({}); check HF_ENDPOINT",
       http_.origin(), quote(file.name), file.size, quote(file.hash()));
}

Client::Document Client::get_document(const std::string& url, Patience patience) {
  const bool brief = patience == Patience::kBrief;
  const HttpRequest request{
      .url = url,
      .stall_timeout = brief ? std::min(kBriefTimeout, settings_.stall_timeout) : settings_.stall_timeout};
  for (int failures = 1;; ++failures) {
    std::string text;
    const HttpResponse response = http_.get(request, [&](int64_t /*offset*/, std::string_view bytes) {
      if (text.append(bytes).size() <= kLargestDocument) return true;
      fail(ErrorCode::kNetwork, "{} describes {} in more than {}; check HF_ENDPOINT", http_.origin(),
           name_.repository, format_bytes(kLargestDocument));
    });
    if (succeeded(response)) return {.text = std::move(text), .next_page = response.next_page};
    if (brief) fail_with(response, name_.repository);
    pause_before_retry(response, name_.repository, failures);
  }
}

void Client::pause_before_retry(const HttpResponse& response, std::string_view subject, int failures) const {
  if (failures > kRetries || !may_pass(response)) fail_with(response, subject);
  if (failures == 1 && response.status / 100 == 2) log_info(reporter_, fmt::format("resuming {}", subject));
  std::this_thread::sleep_for(settings_.retry_pause * (1 << (failures - 1)));
}

void Client::fail_with(const HttpResponse& response, std::string_view subject) const {
  const std::string lead = fmt::format("cannot fetch {} from {}", subject, response.origin);
  if (!response.failure.empty()) fail(ErrorCode::kNetwork, "{}: {}", lead, response.failure);
  if (response.error_code == "GatedRepo") fail_as_gated();
  if (response.error_code == "RevisionNotFound") {
    fail(ErrorCode::kNotFound, "{} has no revision {}; name a branch, a tag or a commit", name_.repository,
         quote(name_.revision));
  }

  const bool has_token = !settings_.token.empty();
  const bool from_hub = response.origin == http_.origin();
  const auto refuse = [&](ErrorCode code, std::string_view advice) {
    const std::string reason = response.error_message.empty() ? "" : " " + quote(response.error_message);
    return Error(code, fmt::format("{}: HTTP {}{}; {}", lead, response.status, reason, advice));
  };
  // Without a token the hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (from_hub && (response.status == 404 || (response.status == 401 && !has_token))) {
    if (subject != name_.repository) {
      throw refuse(ErrorCode::kNotFound, "it is listed but not served: check HF_TOKEN and HF_ENDPOINT");
    }
    throw refuse(ErrorCode::kNotFound, fmt::format("it is not a file, a folder or a public model: check the "
                                                   "name{}, or set HF_TOKEN for a private one",
                                                   name_.has_revision ? " and the revision" : ""));
  }
  if (from_hub && response.status == 401) {
    throw refuse(ErrorCode::kNetwork,
                 "the token was refused: set HF_TOKEN to a valid one, and check the name");
  }
  if (from_hub && response.status == 403) {
    throw refuse(ErrorCode::kNetwork,
                 "it is not a file or a folder, and the hub denies access: check the name, or set HF_TOKEN "
                 "to a token that may read it");
  }
  if (response.status == 407)
    throw refuse(ErrorCode::kNetwork, "put the proxy's user and password in its URL");
  if (response.status == 429 && !has_token) {
    throw refuse(ErrorCode::kNetwork, "too many requests: wait a few minutes, or set HF_TOKEN");
  }
  throw refuse(ErrorCode::kNetwork, "try again later");
}

void Client::fail_as_gated() const {
  fail(ErrorCode::kNetwork,
       "{} is gated: ask for access at {}/{}, then set HF_TOKEN to a token of that account", name_.repository,
       http_.origin(), name_.repository);
}

}  // namespace telquel::hub
