#include "verify/report/charts.h"

#include <algorithm>
#include <array>

#include "base/numbers.h"
#include "verify/report/wording.h"

namespace telquel::verify {
namespace {

// The charts' width, left margin and plot width, in SVG units.
constexpr double kWidth = 1000;
constexpr double kLeft = 64;
constexpr double kPlotWidth = kWidth - kLeft - 16;

constexpr int64_t kMostColumns = 128;

// The largest error that each colour of the heat map stands for, as a multiple of the tolerance. The last
// colour has no upper bound.
constexpr auto kShadeEnds = std::to_array({0.01, 0.1, 0.3, 1.0, 10.0, 1000.0});

// The consecutive findings [begin, end) that belong to one layer.
struct Band {
  std::string label;
  size_t begin, end;
};

std::vector<Band> bands_of(std::span<const Finding> findings) {
  std::vector<Band> bands;
  for (size_t i = 0; i < findings.size(); ++i) {
    const int32_t layer = findings[i].layer;
    const bool is_input = i == 0 && findings[i].measure != Finding::kLogprobs;
    if (i == 0 || layer != findings[i - 1].layer)
      bands.push_back({layer >= 0 ? std::to_string(layer) : (is_input ? "input" : "output"), i});
    bands.back().end = i + 1;
  }
  return bands;
}

struct Cell {
  double excess = -1;  // error / tolerance
  const Finding* finding = nullptr;
  Finding::Sample sample{};
};

std::vector<Cell> cells_of(std::span<const Finding> findings, int64_t columns, int64_t positions_each) {
  std::vector<Cell> cells(columns);
  for (const Finding& finding : findings) {
    for (const Finding::Sample& sample : finding.samples) {
      const double excess = sample.error > 0 ? sample.error / finding.tolerance : 0;
      Cell& cell = cells[sample.position / positions_each];
      if (excess > cell.excess) cell = {excess, &finding, sample};
    }
  }
  return cells;
}

// Returns the spacing of axis labels, in items: the smallest power of two that gives at most `most` labels.
int64_t label_step(int64_t items, int64_t most) {
  int64_t step = 1;
  while (items > step * most) step *= 2;
  return step;
}

}  // namespace

Markup heat_map(const Comparison& comparison) {
  const std::vector<Band> bands = bands_of(comparison.findings);
  const int64_t positions_each = ceil_div(std::ssize(comparison.ids), kMostColumns);
  const int64_t columns = ceil_div(std::ssize(comparison.ids), positions_each);
  const double width = std::min(kPlotWidth / static_cast<double>(columns), 64.0);
  const double height = bands.size() > 24 ? 14 : 22;
  const double bottom = 2 + height * static_cast<double>(bands.size());
  const auto x_of = [&](int64_t column) { return kLeft + width * static_cast<double>(column); };
  const Finding* first = comparison.first_divergence();

  Markup svg(R"(<svg id="heat" role="img" aria-label="Error by layer and position" viewBox="0 0 {} {}">)",
             kWidth, bottom + 38);
  Markup outline;
  double y = 2;
  for (const Band& band : bands) {
    const auto findings = std::span(comparison.findings).subspan(band.begin, band.end - band.begin);
    svg.add(R"(<text class="end" x="{}" y="{}">{}</text>)", kLeft - 8, y + height / 2 + 4, band.label);
    for (int64_t column = 0; const Cell& cell : cells_of(findings, columns, positions_each)) {
      const double x = x_of(column++);
      if (cell.finding == nullptr) continue;
      svg.add(R"(<rect class="s{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}">)"
              "<title>{} at position {}, {}: {} of {}</title></rect>",
              std::ranges::lower_bound(kShadeEnds, cell.excess) - kShadeEnds.begin(), x, y, width - 1,
              height - 1, title_of(*cell.finding), cell.sample.position,
              spell(comparison, comparison.ids[cell.sample.position]), format_error(cell.sample.error),
              format_error(cell.finding->tolerance));
    }
    if (first != nullptr && first >= &findings.front() && first <= &findings.back()) {
      outline.add(R"(<rect class="first" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>)",
                  x_of(first->first_excess()->position / positions_each), y, width - 1, height - 1);
    }
    y += height;
  }
  for (int64_t column = 0; column < columns; column += label_step(columns, 24))
    svg.add(R"(<text x="{:.1f}" y="{}">{}</text>)", x_of(column) + width / 2, bottom + 15,
            column * positions_each);
  svg.add(R"({}<text x="{:.1f}" y="{}">position</text></svg>)", outline, (kLeft + x_of(columns)) / 2,
          bottom + 33);
  return svg;
}

Markup heat_legend() {
  Markup legend(R"(<p class="legend">Error ÷ tolerance:)");
  for (size_t shade = 0; shade < kShadeEnds.size(); ++shade)
    legend.add(R"( <span><i class="s{}"></i>≤ {:g}</span>)", shade, kShadeEnds[shade]);
  legend.add(R"( <span><i class="s{}"></i>more</span></p>)", kShadeEnds.size());
  return legend;
}

Markup depth_chart(const Comparison& comparison) {
  constexpr double kTop = 12;
  constexpr double kBottom = 252;
  const std::vector<Finding>& findings = comparison.findings;
  // The axis is logarithmic, and these are its ends as powers of ten. Zero is drawn at the bottom, and
  // infinity at the top.
  double lowest = -2;
  double highest = -6;
  for (const Finding& finding : findings) {
    for (const double value : {double{finding.worst.error}, finding.tolerance}) {
      if (value > 0) lowest = std::min(lowest, std::max(std::floor(std::log10(value)), -10.0));
      if (value > 0) highest = std::max(highest, std::min(std::ceil(std::log10(value)), 2.0));
    }
  }
  highest = std::max(highest, lowest + 2);
  const auto y_of = [&](double value) {
    return kBottom -
           (kBottom - kTop) * (std::clamp(std::log10(value), lowest, highest) - lowest) / (highest - lowest);
  };
  const double step = kPlotWidth / static_cast<double>(findings.size());
  const auto x_of = [&](size_t index) { return kLeft + step * static_cast<double>(index); };

  Markup svg(R"(<svg id="depth" role="img" aria-label="Error by depth" viewBox="0 0 {} {}">)", kWidth,
             kBottom + 40);
  const std::vector<Band> bands = bands_of(findings);
  for (int64_t i = 0; i < std::ssize(bands); ++i) {
    const double left = x_of(bands[i].begin);
    const double right = x_of(bands[i].end);
    if (i % 2 == 1)
      svg.add(R"(<rect class="band" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>)", left, kTop,
              right - left, kBottom - kTop);
    const int32_t layer = findings[bands[i].begin].layer;
    if (layer >= 0 ? layer % label_step(std::ssize(bands), 32) == 0 : bands.size() < 16)
      svg.add(R"(<text x="{:.1f}" y="{}">{}</text>)", (left + right) / 2, kBottom + 18, bands[i].label);
  }
  for (auto power = static_cast<int>(lowest); power <= highest; ++power) {
    svg.add(
        R"(<path class="grid" d="M{0} {1:.1f}h{2}"/><text class="end" x="{3}" y="{1:.1f}" dy="4">1e{4}</text>)",
        kLeft, y_of(std::pow(10, power)), kPlotWidth, kLeft - 8, power);
  }
  svg.add(R"(<path class="limit" d=")");
  for (size_t i = 0; i < findings.size(); ++i)
    svg.add("{}{:.1f} {:.1f}h{:.2f}", i == 0 ? "M" : "L", x_of(i), y_of(findings[i].tolerance), step);
  svg.add(R"("/>)");
  const Finding* first = comparison.first_divergence();
  for (size_t i = 0; i < findings.size(); ++i) {
    const Finding& finding = findings[i];
    const Markup centre(R"(cx="{:.1f}" cy="{:.1f}")", x_of(i) + step / 2, y_of(finding.worst.error));
    svg.add(R"(<circle class="{}" {} r="{:.1f}"><title>{}: {} of {}</title></circle>)",
            finding.diverges() ? "s5" : "s3", centre, std::clamp(step / 2, 1.8, 4.0), title_of(finding),
            format_error(finding.worst.error), format_error(finding.tolerance));
    if (&finding == first) svg.add(R"(<circle class="first" {} r="8"/>)", centre);
  }
  svg.add(R"(<text x="{}" y="{}">layer</text></svg>)", kLeft + kPlotWidth / 2, kBottom + 36);
  return svg;
}

}  // namespace telquel::verify
