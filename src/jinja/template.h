#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/sandbox.h"
#include "jinja/value.h"

// Jinja as transformers sets it up for chat templates. A template is untrusted: it reaches nothing but its
// variables and the time of day, and runs within Limits.
namespace telquel::jinja {

struct Statement;

struct Rendered {
  std::string text;
  std::vector<ByteRange> data;  // the bytes that came from Origin::kData; in order, and not touching
};

// Immutable, so safe to share between threads. Every Error starts with the template's name and the line.
class Template {
 public:
  // Throws kBadFile for bad syntax, and kUnsupported for a construct that is not implemented.
  Template(std::string_view source, std::string name);

  // Throws kInvalidArgument where Python would raise or a limit is reached, and kUnsupported as above.
  // If `strict`, a missing attribute or item is an error unless `default` or `is defined` asks about it.
  Rendered render(const Dict& variables, const Limits& limits = {}, bool strict = false) const;

  // Every variable that it mentions, whether it sets that itself or not.
  std::set<std::string> names() const;

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace telquel::jinja
