#include <algorithm>
#include <array>

#include "base/error.h"
#include "server/failure.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

struct PageFile {
  std::string_view name;
  std::string_view text;
};

constexpr auto kFiles = std::to_array<PageFile>({
#include <page_files.inc>
});

// The Content-Security-Policy: the page may run only its own files, may call only this server, and cannot
// turn a string into markup.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'";

const char* content_type(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

HttpResponse show_page(const Query& query) {
  const std::string_view name = query.path == "/" ? "index.html" : query.path.substr(std::size("/page"));
  const auto* file = std::ranges::find(kFiles, name, &PageFile::name);
  if (file == kFiles.end()) throw Failure(404, fmt::format("the page has no file {}", quote(name)));
  return {.content_type = content_type(name),
          .body = std::string(file->text),
          .headers = {{"Content-Security-Policy", kPolicy}}};
}

}  // namespace telquel::server
