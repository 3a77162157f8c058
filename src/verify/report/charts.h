#pragma once

#include "verify/comparison.h"
#include "verify/report/markup.h"

// The page's figures, as SVG. Their classes are styled in html.cc.

namespace telquel::verify {

// Layers run down the map and positions across. A cell shows its largest ratio of error to tolerance.
Markup heat_map(const Comparison& comparison);
Markup heat_legend();

// Each tap's worst error and its tolerance, in the order of computing.
Markup depth_chart(const Comparison& comparison);

}  // namespace telquel::verify
