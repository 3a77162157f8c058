#pragma once

#include "chat/reply/markers.h"
#include "chat/reply/reply_format.h"
#include "grammar/grammar.h"

namespace telquel::constraint {

// Whether the rules or a strict tool rule out some replies.
bool is_restricted(const ReplyFormat& format);

// Whose arguments are held to their schema when a call is forced.
enum class Enforced { kAllTools, kStrictTools };

// The replies that `format` allows, as marked text.
Node add_reply(Grammar& grammar, const ReplyFormat& format, const Markers& markers, Enforced enforced);

}  // namespace telquel::constraint
