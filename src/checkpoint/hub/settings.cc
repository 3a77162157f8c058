#include "checkpoint/hub/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "base/ascii.h"
#include "base/parse.h"
#include "telquel/error.h"

namespace telquel {
namespace {

using Names = std::initializer_list<const char*>;

// The first of these variables that is set and not empty.
std::string variable(Names names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

bool is_on(Names names) {
  const std::string value = lower_case(variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// An empty path stays empty: with no HOME there is no default to build on.
Path inside(const Path& folder, const Path& name) { return folder.empty() ? folder : folder / name; }

Path path_variable(Names names, const Path& fallback) {
  const std::string value = variable(names);
  if (value == "~" || value.starts_with("~/"))
    return inside(variable({"HOME"}), Path(value).lexically_relative("~"));
  return value.empty() ? fallback : Path(value);
}

std::string trim(std::string_view text) { return std::string(trimmed(text, " \t\r\n")); }

std::string find_token(const Path& home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  if (std::string token = trim(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})); !token.empty())
    return token;
  const Path file = path_variable({"HF_TOKEN_PATH"}, inside(home, "token"));
  try {
    return is_file(file) ? trim(read_text_file(file, 1 << 16)) : "";
  } catch (const Error&) {
    return "";  // another user's token, in a shared HF_HOME
  }
}

std::chrono::seconds seconds_variable(Names names, std::chrono::seconds fallback) {
  const std::string text = variable(names);
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return seconds > 0 ? std::chrono::seconds(std::min(seconds, 24 * 3600)) : fallback;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path user_cache = path_variable({"XDG_CACHE_HOME"}, inside(variable({"HOME"}), ".cache"));
  const Path home = path_variable({"HF_HOME"}, inside(user_cache, "huggingface"));

  HubSettings settings;
  if (std::string endpoint = variable({"HF_ENDPOINT"}); !endpoint.empty())
    settings.endpoint = std::move(endpoint);
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, inside(home, "hub"));
  settings.token = find_token(home);
  settings.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.http_proxy = variable({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  settings.https_proxy = variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"});
  settings.no_proxy = variable({"no_proxy", "NO_PROXY"});
  settings.ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.ca_folder = variable({"SSL_CERT_DIR"});
  settings.stall_timeout = seconds_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}, settings.stall_timeout);
  return settings;
}

}  // namespace telquel
