#pragma once

#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace telquel::jinja {

Body parse(std::vector<Token> tokens);

}  // namespace telquel::jinja
