#pragma once

#include <functional>
#include <optional>
#include <string>

#include "telquel/chat.h"

// Repairs the histories that agents send but a model's chat format does not expect: see docs/guides/tools.md.
namespace telquel {

// Renders a conversation with a template. Returns nothing if the template refuses it.
using TryRender = std::function<std::optional<std::string>(const Conversation&)>;

// Repairs each kind of irregular history that the template would refuse, or whose text it would drop or
// reorder. The template is probed with small fixed examples, so a message is treated the same way on every
// turn.
Conversation tidy_for_template(Conversation conversation, const TryRender& render);

// Joins neighbouring messages of `role` by a blank line.
void merge_adjacent(Conversation& conversation, Role role);

// For formats that match tool results to calls only by their order. Sorts results into the order of their
// calls, and moves a result that arrived after a later reply back to the reply that made its call. If a call
// has no result but a later call has one, a placeholder result is inserted.
void align_results(Conversation& conversation);

// Turns each system message that comes after the conversation has begun into a user message, in the same
// place.
void demote_late_system(Conversation& conversation);

}  // namespace telquel
