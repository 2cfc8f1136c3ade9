#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include <fmt/format.h>

#include <dodiff/listeners.h>

namespace dodiff {
namespace {

constexpr int kWidth = 720;
constexpr int kHeight = 400;
constexpr double kLeft = 70;
constexpr double kRight = kWidth - 30;
constexpr double kTop = 40;
constexpr double kBottom = kHeight - 50;
/// More steps than this are drawn as the means of neighbours.
constexpr size_t kMaxPoints = 600;
/// Larger ones are left out, since their axis would overflow.
constexpr double kMaxLoss = 1e300;

struct Point {
  double step;
  double loss;
};

struct Series {
  std::string_view name;
  std::string_view colour;
  /// Of the dot at each point.
  double radius;
  std::vector<Point> points;
};

std::vector<Point> stepPoints(std::span<const double> losses) {
  const size_t width = (losses.size() / kMaxPoints) + 1;
  std::vector<Point> points;
  for (size_t first = 0; first < losses.size(); first += width) {
    const std::span group = losses.subspan(first, std::min(width, losses.size() - first));
    const auto count = static_cast<double>(group.size());
    points.push_back(
        {static_cast<double>(first) + ((count + 1) / 2), std::accumulate(group.begin(), group.end(), 0.0) / count});
  }
  return points;
}

std::vector<Point> epochPoints(const std::vector<double>& losses, const std::vector<int64_t>& ends) {
  std::vector<Point> points;
  for (size_t i = 0; i < std::min(losses.size(), ends.size()); ++i)
    points.push_back({static_cast<double>(ends[i]), losses[i]});
  return points;
}

/// Maps numbers to pixels. It covers 0, and ends at ticks that are 1, 2 or 5 times a power of ten.
class Scale {
 public:
  Scale(double low, double high, double from, double to) : from_(from), to_(to) {
    if (high == low) high = low + 1;
    const double rough = (high / 6) - (low / 6);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    tick_ = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    first_ = static_cast<int>(std::floor(low / tick_));
    last_ = static_cast<int>(std::ceil(high / tick_));
  }

  double operator()(double value) const { return std::lerp(from_, to_, ((value / tick_) - first_) / (last_ - first_)); }
  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = first_; i <= last_; ++i) values.push_back(i * tick_);
    return values;
  }

 private:
  double from_;
  double to_;
  double tick_;
  int first_;
  int last_;
};

std::string text(double x, double y, std::string_view anchor, std::string_view words,
                 std::string_view colour = "#444") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                     "\n",
                     x, y, anchor, colour, words);
}

std::string axes(const Scale& x, const Scale& y) {
  std::string svg =
      text((kLeft + kRight) / 2, kBottom + 40, "middle", "step") + text(kLeft - 8, kTop - 16, "end", "loss");
  for (const double step : x.ticks()) svg += text(x(step), kBottom + 20, "middle", fmt::format("{:g}", step));
  for (const double loss : y.ticks()) {
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)"
                       "\n",
                       kLeft, y(loss), kRight);
    svg += text(kLeft - 8, y(loss) + 4, "end", fmt::format("{:g}", loss));
  }
  return svg;
}

std::string curve(const Series& series, const Scale& x, const Scale& y) {
  std::string line;
  std::string dots;
  for (const auto& [step, loss] : series.points) {
    line += fmt::format(" {:.1f},{:.1f}", x(step), y(loss));
    if (series.radius > 0)
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>)", x(step), y(loss), series.radius);
  }
  return fmt::format(R"(<g fill="{0}"><polyline fill="none" stroke="{0}" stroke-width="1.5" points="{1}"/>{2}</g>)"
                     "\n",
                     series.colour, line, dots);
}

}  // namespace

std::string lossCurveSvg(const History& history) {
  std::vector<Series> all = {{"step", "#8fb3d9", 0, stepPoints(history.stepLosses)},
                             {"epoch", "#1f5b99", 2.5, epochPoints(history.epochLosses, history.epochEnds)},
                             {"validation", "#d9701a", 2.5, epochPoints(history.validationLosses, history.epochEnds)}};
  double low = 0;
  double high = 0;
  for (Series& series : all) {
    std::erase_if(series.points,
                  [](const Point& point) { return std::isnan(point.loss) || std::abs(point.loss) > kMaxLoss; });
    for (const Point& point : series.points) {
      low = std::min(low, point.loss);
      high = std::max(high, point.loss);
    }
  }
  const Scale x(0, std::max(static_cast<double>(history.stepLosses.size()), 6.0), kLeft, kRight);
  const Scale y(low, std::isnormal(high - low) ? high : low, kBottom, kTop);

  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" font-family="sans-serif" font-size="13">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n",
      kWidth, kHeight);
  svg += axes(x, y);
  for (double legend = kLeft + 20; const Series& series : all) {
    if (series.points.empty()) continue;
    svg += curve(series, x, y) + text(legend, kTop - 16, "start", series.name, series.colour);
    legend += 60;
  }
  return svg + "</svg>\n";
}

}  // namespace dodiff
