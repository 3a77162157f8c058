#include "hub/client.h"

#include <algorithm>
#include <thread>

#include "base/error.h"

namespace telquel::hub {
namespace {

constexpr size_t kLargestDocument = size_t{64} << 20;
constexpr int kMostPages = 1000;
constexpr std::chrono::hours kLongestPause{1};

constexpr std::string_view kRenewToken =
    "the token was refused: run `hf auth login`, or set HF_TOKEN to a valid one";

bool may_pass(const HttpResponse& response) {
  if (!response.failure.empty()) return response.worth_retrying;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

}  // namespace

Client::Client(ModelName name, HubSettings settings, const Reporter& reporter)
    : name_(std::move(name)),
      settings_(std::move(settings)),
      reporter_(reporter),
      endpoint_(settings_.endpoint.substr(0, settings_.endpoint.find_last_not_of('/') + 1)),
      http_(settings_) {}

Revision Client::resolve_revision(Patience patience) {
  if (is_sha1(name_.revision)) return {.commit = name_.revision};
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", endpoint_, name_.repository,
                                      escape_for_url(name_.revision));
  return parse_revision(get_document(url, patience).text, http_.origin());
}

Listing Client::list_files(const std::string& commit, Patience patience) {
  try {
    return list_revision(commit, patience);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNotFound || is_sha1(name_.revision)) throw;
  }
  // Some mirrors can list files by branch but not by commit. The result is the same if the branch has not
  // moved.
  Listing listing = list_revision(name_.revision, patience);
  if (resolve_revision(patience).commit != commit) {
    fail(ErrorCode::kNetwork, "{} changed on {} while its files were listed; try again", name_.repository,
         http_.origin());
  }
  return listing;
}

Listing Client::list_revision(const std::string& revision, Patience patience) {
  Listing listing;
  std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true", endpoint_, name_.repository,
                                escape_for_url(revision));
  for (int page = 0; page < kMostPages; ++page) {
    const Document document = get_document(url, patience);
    add_listing_page(listing, document.text, http_.origin());
    if (document.next_page.empty()) return listing;
    url = document.next_page;
  }
  fail(ErrorCode::kNetwork, "{} lists the files of {} without end", http_.origin(), name_.repository);
}

void Client::read(const std::string& commit, const RemoteFile& file, ByteRange range, const ByteSink& sink) {
  constexpr int64_t kFirstPiece = int64_t{1} << 20;
  const std::string url =
      fmt::format("{}/{}/resolve/{}/{}", endpoint_, name_.repository, commit, escape_for_url(file.name, "/"));
  const auto read_here = [&](ByteRange part) { return read_with_retries(url, file, part, sink); };
  // The first piece shows whether the server supports range requests, and which URL it redirects to.
  const int64_t cut = file.sha256.empty() ? range.end : std::min(range.begin + kFirstPiece, range.end);
  const HttpResponse first = read_here({range.begin, cut});
  if (first.status == 206 && cut < range.end) {
    read_in_parallel({.settings = settings_, .url = url, .redirected = first.url, .size = file.size},
                     {cut, range.end}, sink, read_here);
  } else {
    read_here({cut, range.end});
  }
}

// Downloads `range` to `sink`, and resumes after a transient failure. Returns the last attempt's response.
HttpResponse Client::read_with_retries(const std::string& url, const RemoteFile& file, ByteRange range,
                                       const ByteSink& sink) {
  const std::string subject = fmt::format("{} of {}", file.name, name_.repository);
  HttpResponse response;
  for (int failures = 0; range.size() > 0;) {
    HttpRequest request{.url = url, .stall_timeout = settings_.stall_timeout};
    // The hub serves its largest files only through range requests.
    if (!file.sha256.empty() || range.size() < file.size) request.range = range;
    const int64_t before = range.begin;
    response = send([&] { return read_range(http_, request, file.size, range, sink); });
    if (range.size() == 0 && (response.succeeded() || response.worth_retrying)) break;
    if (range.begin > before) failures = 0;
    if (range.begin > before && response.succeeded() && response.status == 206)
      continue;  // the server sent a shorter range than was asked for
    if (response.succeeded() || response.status == 416) {
      response.failure = fmt::format("it ended after {} of {} bytes; try again", range.begin, file.size);
      response.worth_retrying = true;
    }
    pause_before_retry(response, subject, ++failures);
  }
  return response;
}

// Sends the request, and after a 401 tries again without the token. The hub refuses an expired token even for
// a public model, which needs none.
HttpResponse Client::send(const std::function<HttpResponse()>& request) {
  HttpResponse response = request();
  if (response.status != 401 || response.origin != http_.origin() || settings_.token.empty()) return response;
  settings_.token.clear();
  token_refused_ = true;
  response = request();
  if (response.succeeded())
    log_warning(reporter_, fmt::format("going on without a token, as {}", kRenewToken));
  return response;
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
      .stall_timeout =
          brief ? settings_.brief_timeout : std::max(settings_.brief_timeout, settings_.stall_timeout)};
  for (int failures = 1;; ++failures) {
    std::string text;
    const BodySink take = [&](int64_t /*offset*/, std::string_view bytes) {
      if (text.append(bytes).size() <= kLargestDocument) return true;
      fail(ErrorCode::kNetwork, "{} describes {} in more than {}; check HF_ENDPOINT", http_.origin(),
           name_.repository, format_bytes(kLargestDocument));
    };
    const HttpResponse response = send([&] { return http_.get(request, take); });
    if (response.succeeded()) return {.text = std::move(text), .next_page = response.next_page};
    if (brief) fail_with(response, name_.repository);
    pause_before_retry(response, name_.repository, failures);
  }
}

// Exponential backoff: the pause doubles from 0.25 s to 8 s, unless the server asks for a longer one. Throws
// if the request should not be retried.
void Client::pause_before_retry(const HttpResponse& response, std::string_view subject, int failures) const {
  using std::chrono::milliseconds, std::chrono::seconds;
  if (failures > settings_.retries || !may_pass(response) || response.retry_after > kLongestPause)
    fail_with(response, subject);
  milliseconds pause(250 << std::min(failures - 1, 5));
  // The server rounds the pause that it asks for, so wait one second longer.
  if (response.retry_after > seconds(0))
    pause = std::max<milliseconds>(pause, response.retry_after + seconds(1));
  if (failures == 1 && response.status / 100 == 2) log_info(reporter_, fmt::format("resuming {}", subject));
  if (pause >= seconds(2)) {
    const std::string cause =
        response.failure.empty() ? fmt::format("answered HTTP {} for", response.status) : "did not deliver";
    log_warning(reporter_, fmt::format("{} {} {}; trying again in {} s", response.origin, cause, subject,
                                       pause / seconds(1)));
  }
  std::this_thread::sleep_for(pause);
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
  if (from_hub && token_refused_ && response.status >= 401 && response.status <= 404)
    throw refuse(response.status == 404 ? ErrorCode::kNotFound : ErrorCode::kNetwork,
                 fmt::format("{}, and check the name", kRenewToken));
  // Without a token the hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (from_hub && (response.status == 404 || response.status == 401)) {
    if (subject != name_.repository) {
      throw refuse(ErrorCode::kNotFound, "it is listed but not served: check HF_TOKEN and HF_ENDPOINT");
    }
    throw refuse(ErrorCode::kNotFound, fmt::format("it is not a file, a folder or a public model: check the "
                                                   "name{}, or set HF_TOKEN for a private one",
                                                   name_.has_revision ? " and the revision" : ""));
  }
  if (from_hub && response.status == 403) {
    throw refuse(ErrorCode::kNetwork,
                 "it is not a file or a folder, and the hub denies access: check the name, or set HF_TOKEN "
                 "to a token that may read it");
  }
  if (response.status == 407)
    throw refuse(ErrorCode::kNetwork, "put the proxy's user and password in its URL");
  if (response.retry_after > kLongestPause) {
    throw refuse(ErrorCode::kNetwork, fmt::format("it asks for a pause of {} minutes: try again then",
                                                  response.retry_after / std::chrono::minutes(1)));
  }
  if (response.status == 429 && !has_token) {
    throw refuse(ErrorCode::kNetwork, "too many requests: wait a few minutes, or set HF_TOKEN");
  }
  throw refuse(ErrorCode::kNetwork, "try again later");
}

void Client::fail_as_gated() const {
  if (token_refused_) fail(ErrorCode::kNetwork, "{} is gated, and {}", name_.repository, kRenewToken);
  fail(ErrorCode::kNetwork,
       "{} is gated: ask for access at {}/{}, then set HF_TOKEN to a token of that account", name_.repository,
       http_.origin(), name_.repository);
}

}  // namespace telquel::hub
