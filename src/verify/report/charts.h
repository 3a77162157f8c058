#pragma once

#include "verify/comparison.h"
#include "verify/report/markup.h"

// The figures of the HTML report, as SVG. Their CSS classes are defined in html.cc.

namespace telquel::verify {

// Draws a heat map with layers as rows and token positions as columns. A cell shows its largest ratio of
// error to tolerance.
Markup heat_map(const Comparison& comparison);
Markup heat_legend();

// Plots each activation's worst error and its tolerance, in the order in which the model computes them.
Markup depth_chart(const Comparison& comparison);

}  // namespace telquel::verify
