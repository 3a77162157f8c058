#pragma once

#include <functional>
#include <optional>
#include <string>

#include "telquel/chat.h"

// Agents send histories that a model's makers never did: see docs/guides/tools.md.
namespace telquel {

// A template's prompt for a conversation, or nothing if it refuses.
using TryRender = std::function<std::optional<std::string>(const Conversation&)>;

// Mends each kind of oddity that the template would refuse, lose or move. The template is tried on small
// fixed examples, so a message is treated the same way on every turn.
Conversation tidy_for_template(Conversation conversation, const TryRender& render);

// Joins neighbouring messages of `role` by a blank line.
void merge_adjacent(Conversation& conversation, Role role);

// For formats that tell results apart by their order alone. Results take each other's places in the order of
// their calls, one that comes after a later reply moves back to its own, and a call that would take the
// result of a later one gets a result that says that it has none.
void align_results(Conversation& conversation);

// A system message after the first other one becomes the user's, where it stands.
void demote_late_system(Conversation& conversation);

}  // namespace telquel
