#pragma once

#include "chat/reply/markers.h"
#include "chat/reply/reply_format.h"
#include "grammar/grammar.h"

namespace telquel::constraint {

// Whether format.rules or a strict tool forbid some replies, so that decoding needs a grammar.
bool is_restricted(const ReplyFormat& format);

// Which tools' arguments must satisfy their schemas when a call is required.
enum class Enforced { kAllTools, kStrictTools };

// Adds a node that matches the replies that `format` allows, as marked text (see Markers).
Node add_reply(Grammar& grammar, const ReplyFormat& format, const Markers& markers, Enforced enforced);

}  // namespace telquel::constraint
