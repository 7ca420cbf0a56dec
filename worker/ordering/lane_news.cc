#include "worker/ordering/lane_news.h"

namespace muster {

using stored::v1::Lane;

Lane NewsOf(const Lane& before, const Lane& after) {
  Lane news;
  news.mutable_epochs()->Add(after.epochs().begin() + before.epochs_size(), after.epochs().end());
  *news.mutable_scan() = after.scan();
  return news;
}

void TakeNews(const Lane& news, Lane& lane) {
  if (news.has_scan()) lane.clear_scan();
  lane.MergeFrom(news);
}

}  // namespace muster
