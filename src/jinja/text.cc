#include "jinja/text.h"

#include <algorithm>

namespace telquel::jinja {

Origin Text::origin_at(size_t offset) const {
  const auto ranges = data_after(offset);
  return !ranges.empty() && ranges.front().begin <= offset ? Origin::kData : Origin::kTemplate;
}

Text Text::part(size_t begin, size_t end) const {
  Text result;
  result.append(*this, begin, end);
  return result;
}

void Text::append(std::string_view bytes, Origin origin) {
  if (origin == Origin::kData && !bytes.empty()) mark_data(size(), size() + bytes.size());
  bytes_.append(bytes);
}

void Text::append(const Text& other, size_t begin, size_t end) {
  if (begin >= end) return;
  for (const ByteRange& range : other.data_after(begin)) {
    if (range.begin >= end) break;
    mark_data(size() + std::max(range.begin, begin) - begin, size() + std::min(range.end, end) - begin);
  }
  bytes_.append(other.view().substr(begin, end - begin));
}

void Text::mark_data(size_t begin, size_t end) {
  if (!data_.empty() && data_.back().end == begin) {
    data_.back().end = end;
  } else {
    data_.push_back({begin, end});
  }
}

std::span<const ByteRange> Text::data_after(size_t offset) const {
  return {std::ranges::upper_bound(data_, offset, {}, &ByteRange::end), data_.end()};
}

}  // namespace telquel::jinja
