#include "worker/data/order/mix_schedule.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include <gmock/gmock.h>

#include "worker/data/order/apportion.h"
#include "worker/data/order/mix_history.h"
#include "worker/data/order/permutation.h"

namespace muster::mixes {
namespace {

using testing::Each;
using testing::ElementsAre;

using Rows = std::vector<int64_t>;
using Weights = std::vector<double>;

// Some are 0, but not all.
Weights RandomWeights(Random& random, size_t count) {
  Weights weights(count);
  for (double& weight : weights) weight = random.Below(4) == 0 ? 0 : random.Uniform();
  weights[random.Below(count)] += 0.01;
  return weights;
}

double ShareOf(const Weights& weights, size_t source) {
  return weights[source] / std::reduce(weights.begin(), weights.end());
}

// A job with one file for each source.
struct Job {
  Job(Rows source_rows, const Weights& weights, int batch_size, int partitions, bool shuffle)
      : sizes(std::move(source_rows)) {
    v1::JobSpec& spec = *generation.mutable_spec();
    spec.set_batch_size(batch_size);
    spec.mutable_data()->set_partitions(partitions);
    if (shuffle) spec.mutable_ordering()->mutable_reshuffle();
    for (const double weight : weights) {
      v1::Data::Source& source = *spec.mutable_data()->add_mix();
      source.add_train("file");
      source.set_weight(weight);
    }
    schedule.emplace(spec, sizes);
    generation.add_rates();
  }

  void Steer(int64_t step, const Weights& weights) {
    stored::v1::RateChange& change = *generation.add_rates();
    change.set_step(step);
    change.mutable_mix_weights()->Assign(weights.begin(), weights.end());
  }

  // Takes the steps of one generation, as a trainer does.
  std::vector<Rows> Run(stored::v1::Counters& counters, int64_t end) const {
    const MixHistory history(*schedule, generation, counters);
    std::vector<Rows> steps;
    for (; counters.step() < end; counters.set_step(counters.step() + 1)) {
      schedule->RowsOf(counters.step(), steps.emplace_back(), history.After(counters.step()));
      *counters.mutable_mix() = NextMix(*schedule, generation, counters);
    }
    return steps;
  }

  std::vector<Rows> Run(int64_t end) const {
    stored::v1::Counters counters;
    return Run(counters, end);
  }

  size_t SourceOf(int64_t row) const {
    size_t source = 0;
    while (row >= sizes.at(source)) row -= sizes[source++];
    return source;
  }

  Rows sizes;
  stored::v1::Generation generation;
  std::optional<RowSchedule> schedule;
};

TEST(Apportion, GivesEachDrawToOneSourceAndKeepsToTheShares) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(RandomUse::kPass, {seed});
    const Weights weights = RandomWeights(random, 1 + random.Below(20));
    const auto partitions = static_cast<int>(1 + random.Below(5));
    const auto partition = static_cast<int>(random.Below(partitions));
    const int64_t first = seed % 2 == 0 ? 0 : static_cast<int64_t>(random.Below(1'000'000'000'000));
    // At 10^12 draws, the weights' 48 bits account for up to 0.1.
    const double bound = static_cast<double>(std::bit_width(weights.size() - 1)) + 0.1;
    Rows before = Apportion(first, weights, partition, partitions);
    for (int64_t draws = first + 1; draws < first + 100; ++draws) {
      const Rows counts = Apportion(draws, weights, partition, partitions);
      ASSERT_EQ(std::reduce(counts.begin(), counts.end()), draws);
      for (size_t source = 0; source < counts.size(); ++source) {
        ASSERT_GE(counts[source], before[source]);
        ASSERT_NEAR(counts[source], draws * ShareOf(weights, source),
                    weights[source] == 0 ? 0 : bound);
      }
      before = counts;
    }
  }
}

TEST(ShuffledAt, IsAPermutationOfAnySize) {
  for (const int64_t size : {1, 2, 3, 63, 64, 65, 256, 257, 5000}) {
    std::set<int64_t> seen;
    for (int64_t index = 0; index < size; ++index) {
      seen.insert(ShuffledAt(index, size, Random(RandomUse::kRowOrder, {7})));
    }
    EXPECT_EQ(std::ssize(seen), size);
    EXPECT_EQ(*seen.begin(), 0);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(ShuffledAt, ShufflesEvenly) {
  std::map<Rows, int> counts;
  for (uint64_t seed = 0; seed < 12'000; ++seed) {
    const Random key(RandomUse::kRowOrder, {seed});
    ++counts[{ShuffledAt(0, 3, key), ShuffledAt(1, 3, key), ShuffledAt(2, 3, key)}];
  }
  ASSERT_EQ(counts.size(), 6U);
  // Four standard deviations.
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 2000, 165);

  // Neighbours in a large order land in unrelated quarters of it.
  constexpr int64_t kSize = 30'000'000'000;
  const Random key(RandomUse::kRowOrder, {1});
  const auto quarter = [&](int64_t index) { return ShuffledAt(index, kSize, key) / (kSize / 4); };
  std::vector<int> pairs(16);
  for (int64_t index = 0; index < 32'000; index += 2) {
    ++pairs.at(4 * quarter(index) + quarter(index + 1));
  }
  for (const int count : pairs) EXPECT_NEAR(count, 1000, 125);
}

TEST(Mix, TakesSequentialSourcesInFileOrderAndNoStepIsShort) {
  const Job job({4, 3}, {3, 1}, 4, 1, /*shuffle=*/false);
  EXPECT_EQ(job.schedule->steps_per_epoch(), 2);
  EXPECT_EQ(job.schedule->CountRows(1), 4);
  EXPECT_THAT(job.Run(4),
              ElementsAre(Rows{0, 1, 2, 4}, Rows{3, 0, 1, 5}, Rows{2, 3, 0, 6}, Rows{1, 2, 3, 4}));
}

// A checkpoint would go on with other rows if these changed.
TEST(Mix, KeepsItsShuffledOrder) {
  EXPECT_THAT(
      Job({1000, 50, 7}, {0.5, 0.3, 0.2}, 6, 2, /*shuffle=*/true).Run(2),
      ElementsAre(Rows{1054, 1024, 646, 1025, 455, 245}, Rows{782, 268, 1020, 1051, 929, 1007}));
}

TEST(Mix, PartitionsOfOneRowStillMixEachBatch) {
  const Job job({80, 80}, {0.75, 0.25}, 8, 8, /*shuffle=*/true);
  for (const Rows& rows : job.Run(20)) {
    EXPECT_EQ(std::ranges::count_if(rows, [](int64_t row) { return row < 80; }), 6);
  }
}

TEST(Mix, AChangeOfAnotherSettingChangesNoRow) {
  Job job({9, 5}, {0.7, 0.3}, 3, 1, /*shuffle=*/true);
  const std::vector<Rows> undisturbed = job.Run(12);
  job.Steer(1, {0.7, 0.3});
  job.Steer(5, {});
  EXPECT_EQ(job.Run(12), undisturbed);
}

TEST(Mix, EachPassOverASourceHasAnOrderOfItsOwn) {
  const std::vector<Rows> steps = Job({30}, {1}, 15, 1, /*shuffle=*/true).Run(4);
  EXPECT_THAT(steps[0], testing::Not(testing::UnorderedElementsAreArray(steps[2])));
}

TEST(Mix, FollowsSteeredWeightsUsesRowsEvenlyAndResumesAnywhere) {
  constexpr int64_t kSteps = 40;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Random random(RandomUse::kPass, {seed});
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random.Below(most)); };
    const int partitions = seed % 2 == 0 ? 1 : up_to(4);
    const int batch_size = partitions + up_to(12) - 1;
    Rows sizes(up_to(5));
    for (int64_t& size : sizes) size = partitions + up_to(40) - 1;
    std::map<int64_t, Weights> changes;
    for (const int step : {0, up_to(kSteps), up_to(kSteps), up_to(kSteps)}) {
      changes[step] = RandomWeights(random, sizes.size());
    }
    Job job(sizes, changes[0], batch_size, partitions, seed % 3 != 0);
    for (const auto& [step, weights] : changes) job.Steer(step, weights);
    const std::vector<Rows> steps = job.Run(kSteps);

    Rows uses(std::reduce(sizes.begin(), sizes.end()));
    Rows drawn;
    const double bound = partitions * static_cast<double>(std::bit_width(sizes.size() - 1));
    for (int64_t step = 0; step < kSteps; ++step) {
      const auto& [since, weights] = *std::prev(changes.upper_bound(step));
      if (since == step) drawn.assign(sizes.size(), 0);
      ASSERT_EQ(std::ssize(steps[step]), batch_size);
      for (const int64_t row : steps[step]) {
        ++uses.at(row);
        ++drawn[job.SourceOf(row)];
      }
      for (int64_t source = 0, first = 0; source < std::ssize(sizes); first += sizes[source++]) {
        ASSERT_NEAR(drawn[source], (step + 1 - since) * batch_size * ShareOf(weights, source),
                    weights[source] == 0 ? 0 : bound);
        // No row of a partition is used again before all of its others in the source are.
        for (int64_t row = partitions; row < sizes[source]; ++row) {
          ASSERT_NEAR(uses[first + row], uses[first + row % partitions], 1);
        }
      }
    }

    // A rollback replays the changes, and another job knows only those that are yet to come.
    const int64_t stop = up_to(kSteps - 1);
    stored::v1::Counters saved;
    job.Run(saved, stop);
    const std::vector<Rows> rest(steps.begin() + stop, steps.end());
    stored::v1::Counters counters = saved;
    ASSERT_EQ(job.Run(counters, kSteps), rest);
    Job resumed(sizes, std::prev(changes.upper_bound(stop))->second, batch_size, partitions,
                seed % 3 != 0);
    for (auto later = changes.upper_bound(stop); later != changes.end(); ++later) {
      resumed.Steer(later->first, later->second);
    }
    ASSERT_EQ(resumed.Run(saved, kSteps), rest);
  }
}

TEST(Mix, PartitionsThatHaveTakenUnequalStepsEachGoOnWhereTheyWere) {
  Job job({20, 20}, {1, 0}, 4, 2, /*shuffle=*/false);
  job.Steer(3, {1, 1});
  stored::v1::Counters counters;
  *counters.mutable_mix() = NextMix(*job.schedule, job.generation, counters);
  counters.set_step(3);
  counters.mutable_rounds()->add_partitions()->set_steps(3);
  counters.mutable_rounds()->add_partitions()->set_steps(1);
  const stored::v1::Mix mix = NextMix(*job.schedule, job.generation, counters);
  EXPECT_THAT(mix.weights(), Each(1));
  Rows rows;
  job.schedule->RowsOf(0, 3, rows, mix);
  EXPECT_THAT(rows, ElementsAre(12, 20));
  job.schedule->RowsOf(1, 1, rows, mix);
  EXPECT_THAT(rows, ElementsAre(5, 21));
}

}  // namespace
}  // namespace muster::mixes
