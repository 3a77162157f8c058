#pragma once

#include <vector>

#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace telquel::jinja {

Body parse(std::vector<Token> tokens);

}  // namespace telquel::jinja
