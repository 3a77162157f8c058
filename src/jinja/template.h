#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/sandbox.h"
#include "jinja/value.h"

// A Jinja interpreter, configured as transformers configures Jinja for chat templates. A template is
// untrusted: it can access only its variables and the current time, and runs within Limits.
namespace telquel::jinja {

struct Statement;

struct Rendered {
  std::string text;
  std::vector<ByteRange> data;  // the ranges that came from Origin::kData, sorted and never adjacent
};

// Immutable, so safe to share between threads. Every Error starts with the template's name and the line.
class Template {
 public:
  // Throws kBadFile for bad syntax, and kUnsupported for a construct that is not implemented.
  Template(std::string_view source, std::string name);

  // Throws kInvalidArgument where Python would raise or a limit is reached, and kUnsupported for a construct
  // that is not implemented. If `strict`, a missing attribute or item is an error, except under the `default`
  // filter or the `is defined` test.
  Rendered render(const Dict& variables, const Limits& limits = {}, bool strict = false) const;

  // The names of all the variables that the template mentions, including those that it sets itself.
  std::set<std::string> names() const;

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace telquel::jinja
