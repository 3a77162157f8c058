#pragma once

#include <functional>
#include <optional>
#include <string>

#include "telquel/chat.h"

// Agents send histories that a model's makers never did: see docs/tools.md.
namespace telquel {

// A template's prompt for a conversation, or nothing if it refuses.
using TryRender = std::function<std::optional<std::string>(const Conversation&)>;

// Mends each kind of oddity that the template would refuse, lose or move. The template is tried on small
// fixed examples, so a message is treated the same way on every turn.
Conversation tidy_for_template(Conversation conversation, const TryRender& render);

// Joins neighbouring messages of `role` by a blank line.
void merge_adjacent(Conversation& conversation, Role role);

// Where results are told apart by their order, a call without one would take that of a later call. It gets a
// result that says so.
void answer_skipped_calls(Conversation& conversation);

// A system message after the first other one becomes the user's, where it stands.
void demote_late_system(Conversation& conversation);

}  // namespace telquel
