#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/json/json.h"
#include "grammar/budget.h"

namespace telquel::constraint {

// Resolves a $ref within one document, by a JSON pointer, an anchor or the $id of one of its schemas.
class References {
 public:
  // `id_keyword` is "$id", or "id" in draft 4. `root` and `budget` must outlive this object.
  References(const Json& root, std::string_view id_keyword, Budget& budget);

  // The schema that `reference`, a $ref in `schema`, points to. Null if that is not in the document.
  const Json* resolve(const Json& schema, std::string_view reference) const;

 private:
  void index(const Json& schema, const std::string* base);

  const Json& root_;
  std::string_view id_keyword_;
  Budget& budget_;
  std::map<std::string, const Json*> by_address_;    // the schemas with an id or an anchor, by URI
  std::map<const Json*, const std::string*> bases_;  // the base URI of each schema that has a $ref
};

}  // namespace telquel::constraint
