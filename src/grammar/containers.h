#pragma once

#include <string>
#include <vector>

#include "grammar/schema.h"

// What a schema demands of an object's members, and of an array's items.
namespace telquel::constraint {

// A key of an object. It is a specific `name`, or else stands for every unnamed key that matches `pattern`
// and no other of the patternProperties. With neither set, it stands for the unnamed keys that match no
// pattern.
struct MemberKey {
  const std::string* name = nullptr;
  const std::string* pattern = nullptr;
};

// certain_keys() are the keys that are always generated, and named_keys() all that the schema names, in
// order.
std::vector<std::string> certain_keys(const Schema& schema, const Conjunction& object);
std::vector<std::string> named_keys(const Schema& schema, const Conjunction& object);

// Whether an object may be generated with keys that its schema does not name. JSON Schema allows them by
// default, but a schema that lists properties almost always means only those.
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
