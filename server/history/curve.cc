#include "server/history/curve.h"

#include <algorithm>
#include <cmath>

namespace muster {
namespace {

using stored::v1::Curve;

void Merge(Curve::Point& point, const Curve::Point& later) {
  if (point.count() == 0) {
    point = later;
    return;
  }
  point.set_step(later.step());
  point.set_time(later.time());
  point.set_learning_rate(later.learning_rate());
  if (later.count() == 0) return;
  point.set_count(point.count() + later.count());
  const double weight = static_cast<double>(later.count()) / static_cast<double>(point.count());
  point.set_loss(std::lerp(point.loss(), later.loss(), weight));
  point.set_least_loss(std::min(point.least_loss(), later.least_loss()));
  point.set_most_loss(std::max(point.most_loss(), later.most_loss()));
}

void Add(Curve& curve, const Curve::Point& point) {
  const auto stride_of = [&](const Curve::Point& it) {
    return (it.step() - 1) >> curve.halvings();
  };
  auto& points = *curve.mutable_points();
  if (!points.empty() && stride_of(*points.rbegin()) == stride_of(point)) {
    Merge(*points.rbegin(), point);
  } else {
    *points.Add() = point;
  }
}

}  // namespace

void Extend(Curve& curve, const LoggedStep& logged) {
  if (logged.step <= (curve.points().empty() ? 0 : curve.points().rbegin()->step())) return;
  Curve::Point point;
  point.set_step(logged.step);
  point.set_time(logged.time);
  point.set_learning_rate(logged.learning_rate);
  if (std::isfinite(logged.loss)) {
    point.set_count(1);
    point.set_loss(logged.loss);
    point.set_least_loss(logged.loss);
    point.set_most_loss(logged.loss);
  }
  Add(curve, point);
  while (curve.points_size() > kMaxCurvePoints) {
    Curve coarser;
    coarser.set_halvings(curve.halvings() + 1);
    for (const Curve::Point& finer : curve.points()) Add(coarser, finer);
    curve = std::move(coarser);
  }
}

void CutBack(Curve& curve, int64_t step) {
  auto& points = *curve.mutable_points();
  points.erase(std::ranges::upper_bound(points, step, {}, &Curve::Point::step), points.end());
  if (points.empty()) curve.clear_halvings();
}

}  // namespace muster
