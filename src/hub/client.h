#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "hub/http.h"
#include "hub/listing.h"
#include "hub/names.h"
#include "hub/ranges.h"
#include "telquel/types.h"

namespace telquel::hub {

// A client for one repository on the hub. Transient failures are retried, and others throw kNotFound or
// kNetwork.
class Client {
 public:
  enum class Patience { kBrief, kFull };

  Client(ModelName name, HubSettings settings, const Reporter& reporter);

  // Asks the hub which commit the requested branch or tag points to. Patience::kBrief makes one attempt with
  // a short timeout, and no retries.
  Revision resolve_revision(Patience patience);

  Listing list_files(const std::string& commit, Patience patience);

  // Passes each byte of `range` to `sink` once, in order and on this thread, however often a connection
  // breaks.
  void read(const std::string& commit, const RemoteFile& file, ByteRange range, const ByteSink& sink);

  // Throws unless the name, size and hash that the hub lists for `file` are valid.
  void check_entry(const RemoteFile& file) const;

 private:
  struct Document {
    std::string text;
    std::string next_page;
  };

  Listing list_revision(const std::string& revision, Patience patience);
  HttpResponse read_with_retries(const std::string& url, const RemoteFile& file, ByteRange range,
                                 const ByteSink& sink);
  HttpResponse send(const std::function<HttpResponse()>& request);
  Document get_document(const std::string& url, Patience patience);
  void pause_before_retry(const HttpResponse& response, std::string_view subject, int failures) const;
  [[noreturn]] void fail_with(const HttpResponse& response, std::string_view subject) const;
  [[noreturn]] void fail_as_gated() const;

  ModelName name_;
  HubSettings settings_;  // its token is cleared once the hub has refused it
  bool token_refused_ = false;
  const Reporter& reporter_;
  std::string endpoint_;  // without a final slash
  HttpClient http_;
};

}  // namespace telquel::hub
