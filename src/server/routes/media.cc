#include "server/routes/media.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace telquel::server {
namespace {

// The media part types of the Chat Completions, Responses and Messages APIs, each with the kind of media that
// is reported for it.
constexpr auto kMediaTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"image", "image"},
    {"image_url", "image"},
    {"input_image", "image"},
    {"computer_screenshot", "image"},
    {"audio_url", "audio"},
    {"input_audio", "audio"},
    {"video_url", "video"},
    {"input_video_reference", "video"},
    {"file", "file"},
    {"input_file", "file"},
    {"container_upload", "file"},
});

}  // namespace

std::optional<std::string> OmittedMedia::replace(std::string_view type) {
  const auto* found =
      std::ranges::find_if(kMediaTypes, [&](const auto& entry) { return entry.first == type; });
  if (found == kMediaTypes.end()) return std::nullopt;
  ++counts_[found->second];
  return fmt::format("[{} omitted: this model reads only text]", found->second);
}

void OmittedMedia::report(Headers& headers) const {
  std::string list;
  for (const auto& [kind, count] : counts_)
    list += fmt::format("{}{}={}", list.empty() ? "" : ", ", kind, count);
  if (!list.empty()) headers.emplace_back("Telquel-Omitted-Media", std::move(list));
}

}  // namespace telquel::server
