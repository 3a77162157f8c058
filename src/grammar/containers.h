#pragma once

#include <string>
#include <vector>

#include "grammar/schema.h"

// Works out which parts of a JSON schema apply to each member of an object, and to each item of an array.
namespace telquel::constraint {

// Identifies an object's key, or a class of keys. If `name` is set, it is that key. Otherwise it stands for
// the keys that the schema does not name and that match `pattern` and no other of the patternProperties, or
// that match no pattern if `pattern` is null too.
struct MemberKey {
  const std::string* name = nullptr;
  const std::string* pattern = nullptr;
};

// certain_keys() returns the keys that are always generated. named_keys() returns all the keys that the
// schema names, in order.
std::vector<std::string> certain_keys(const Schema& schema, const Conjunction& object);
std::vector<std::string> named_keys(const Schema& schema, const Conjunction& object);

// Whether an object may be generated with keys that its schema does not name. JSON Schema allows such keys by
// default, but the author of a schema that lists properties almost always wants only the listed ones.
bool takes_unnamed_keys(const Schema& schema, const Conjunction& object);

// The subschemas of `part` that apply to the member with this key. `matches` says whether a pattern must
// match the key in every regex dialect, or in some.
std::vector<const Json*> member_schemas(const Schema& schema, const Json& part, MemberKey key,
                                        Matches matches);
Conjunction member_of(const Schema& schema, const Conjunction& object, MemberKey key);

// tuple_size() is the number of leading items that have schemas of their own in `part` (prefixItems).
// item_schema() is the schema for the item at `index`, or null if there is none.
int tuple_size(const Schema& schema, const Json& part);
const Json* item_schema(const Schema& schema, const Json& part, int index);

struct ArrayShape {
  Lengths lengths;
  int leading = 0;  // the items from this index on share one schema
  bool is_unique = false;
};

ArrayShape array_shape(const Schema& schema, const Conjunction& array);
Conjunction item_of(const Schema& schema, const Conjunction& array, int index);

}  // namespace telquel::constraint
