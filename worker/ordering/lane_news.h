// A lane keeps the signs of every epoch, so workers tell each other only what is new in it.
#pragma once

#include "muster/stored/v1/balance.pb.h"

namespace muster {

// The epochs that `after` has beyond those of `before`, and its scan.
stored::v1::Lane NewsOf(const stored::v1::Lane& before, const stored::v1::Lane& after);

// Makes `after` of a lane that equals `before`. An empty message changes nothing.
void TakeNews(const stored::v1::Lane& news, stored::v1::Lane& lane);

}  // namespace muster
