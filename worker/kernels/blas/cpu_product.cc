// The right factor is copied, a block at a time, into panels that stay in the second-level cache.
// Each tile of the result is then summed in registers, from a few rows of the left factor and one
// panel. In training, the right factor is often a weight that comes from main memory for only a few
// dozen rows, so the tiles of one block also prefetch the next.
#include "worker/kernels/blas/cpu_product.h"

#include <algorithm>
#include <array>

#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

// Highway includes this file again for each instruction set. MKL serves the older ones, and the
// newer ones add nothing.
// clang-format off
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/blas/cpu_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace muster::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::ScalableTag<float>;
using Vector = hn::Vec<Wide>;

constexpr int64_t kLanes = hn::MaxLanes(Wide());
constexpr int64_t kLineFloats = 16;
// A tile takes three quarters of the registers: 32 with AVX-512, and otherwise 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kPanelColumns = kTileVectors * kLanes;
// A block is long in the direction in which it lies in memory.
constexpr int64_t kLongSide = 512;
constexpr int64_t kShortSide = 128;

// Walks over the cache lines of `runs` stretches of memory.
struct Prefetcher {
  HWY_INLINE void Next() {
    if (runs == 0) return;
    __builtin_prefetch(run + offset, 0, /*locality=*/2);
    offset += kLineFloats;
    if (offset < run_floats) return;
    offset = 0;
    run += stride;
    --runs;
  }

  const float* run = nullptr;
  int64_t runs = 0;
  int64_t run_floats = 0;
  int64_t stride = 0;
  int64_t offset = 0;
};

Prefetcher RightFactorOf(const Product& block) {
  const Factor& right = block.right;
  return right.column_stride == 1
             ? Prefetcher{right.data, block.depth, block.columns, right.row_stride}
             : Prefetcher{right.data, block.columns, block.depth, right.column_stride};
}

// Up to `count` floats, and zeros after them.
HWY_INLINE Vector LoadUpTo(const float* from, int64_t count) {
  return count >= kLanes ? hn::LoadU(Wide(), from) : hn::LoadN(Wide(), from, count);
}

// A perfect shuffle, repeated log2(kLanes) times.
HWY_INLINE void Transpose(std::array<Vector, kLanes>& square) {
#pragma GCC unroll 4
  for (int64_t done = 1; done < kLanes; done *= 2) {
    const std::array<Vector, kLanes> before = square;
#pragma GCC unroll 8
    for (int64_t row = 0; row < kLanes / 2; ++row) {
      square[2 * row] = hn::InterleaveWholeLower(Wide(), before[row], before[row + kLanes / 2]);
      square[2 * row + 1] = hn::InterleaveWholeUpper(Wide(), before[row], before[row + kLanes / 2]);
    }
  }
}

// Each panel has a row of kPanelColumns floats for each level of the depth.
HWY_INLINE float* InPanels(float* panels, int64_t depth, int64_t level, int64_t column) {
  const int64_t within = column % kPanelColumns;
  return panels + (column - within) * hwy::RoundUpTo(depth, kLanes) + level * kPanelColumns +
         within;
}

void FillPanels(const Product block, float* panels) {
  if (block.right.column_stride == 1) {
    for (int64_t level = 0; level < block.depth; ++level) {
      for (int64_t column = 0; column < block.columns; column += kLanes) {
        hn::Store(LoadUpTo(block.right.At(level, column), block.columns - column), Wide(),
                  InPanels(panels, block.depth, level, column));
      }
    }
    return;
  }
  for (int64_t column = 0; column < block.columns; column += kLanes) {
    for (int64_t level = 0; level < block.depth; level += kLanes) {
      std::array<Vector, kLanes> square;
#pragma GCC unroll 16
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        square[lane] = LoadUpTo(block.right.At(level, std::min(column + lane, block.columns - 1)),
                                block.depth - level);
      }
      Transpose(square);
      float* to = InPanels(panels, block.depth, level, column);
#pragma GCC unroll 16
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        hn::Store(square[lane], Wide(), to + lane * kPanelColumns);
      }
    }
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void MultiplyTile(const Product& whole, const float* panel, Prefetcher& prefetcher) {
  // Copies, which no store can alias, so that they stay in registers.
  const Product tile = whole;
  Prefetcher ahead = prefetcher;
  std::array<Vector, size_t{kRows} * kVectors> sums;
#pragma GCC unroll 24
  for (int index = 0; index < kRows * kVectors; ++index) {
    sums[index] = hn::Zero(Wide());
    hwy::Prefetch(tile.result + index / kVectors * tile.result_row_stride +
                  index % kVectors * kLanes);
  }
  for (int64_t level = 0; level < tile.depth; ++level) {
    ahead.Next();
#pragma GCC unroll 24
    for (int index = 0; index < kRows * kVectors; ++index) {
      sums[index] = hn::MulAdd(
          hn::Set(Wide(), *tile.left.At(index / kVectors, level)),
          hn::Load(Wide(), panel + level * kPanelColumns + index % kVectors * kLanes), sums[index]);
    }
  }
  prefetcher = ahead;
#pragma GCC unroll 24
  for (int index = 0; index < kRows * kVectors; ++index) {
    const int64_t column = index % kVectors * kLanes;
    const int64_t count = index % kVectors + 1 < kVectors ? kLanes : tile.columns - column;
    float* to = tile.result + index / kVectors * tile.result_row_stride + column;
    Vector sum = hn::Mul(sums[index], hn::Set(Wide(), tile.scale));
    if (tile.keep != 0) sum = hn::MulAdd(LoadUpTo(to, count), hn::Set(Wide(), tile.keep), sum);
    if (count == kLanes) {
      hn::StoreU(sum, Wide(), to);
    } else {
      hn::StoreN(sum, Wide(), to, count);
    }
  }
}

// Finds the smallest tile that covers the product.
template <int kRows = kTileRows, int kVectors = kTileVectors>
HWY_INLINE void MultiplySmall(const Product& tile, const float* panel, Prefetcher& prefetcher) {
  if constexpr (kRows > 1 && kVectors == kTileVectors) {
    if (tile.rows < kRows) return MultiplySmall<kRows - 1, kVectors>(tile, panel, prefetcher);
  }
  if constexpr (kVectors > 1) {
    if (tile.columns <= (kVectors - 1) * kLanes) {
      return MultiplySmall<kRows, kVectors - 1>(tile, panel, prefetcher);
    }
  }
  MultiplyTile<kRows, kVectors>(tile, panel, prefetcher);
}

void MultiplyBlock(const Product& block, float* panels, Prefetcher prefetcher) {
  FillPanels(block, panels);
  std::array<float, kLongSide * kTileRows> gathered;
  Product tile = block;
  for (int64_t row = 0; row < block.rows; row += kTileRows) {
    tile.rows = std::min<int64_t>(kTileRows, block.rows - row);
    tile.left.data = block.left.At(row, 0);
    // Columns that are a power of two apart would evict each other from the first-level cache.
    if (block.left.column_stride != 1) {
      for (int64_t level = 0; level < block.depth; ++level) {
        const float* from = block.left.At(row, level);
        hwy::Prefetch(from + kLineFloats);
        // A copy of a known size is inlined.
        if (tile.rows == kTileRows) {
          std::copy_n(from, kTileRows, &gathered[level * kTileRows]);
        } else {
          std::copy_n(from, tile.rows, &gathered[level * kTileRows]);
        }
      }
      tile.left = {gathered.data(), 1, kTileRows};
    }
    for (int64_t column = 0; column < block.columns; column += kPanelColumns) {
      tile.columns = std::min(kPanelColumns, block.columns - column);
      tile.result = block.result + row * block.result_row_stride + column;
      MultiplySmall(tile, InPanels(panels, block.depth, 0, column), prefetcher);
    }
  }
}

void MultiplyKernel(const Product& product) {
  thread_local const auto panels = hwy::AllocateAligned<float>(kLongSide * kShortSide);
  const int64_t most_depth = product.right.column_stride == 1 ? kShortSide : kLongSide;
  const int64_t depth = std::min(most_depth, hwy::DivCeil(product.depth, kLanes) * kLanes);
  const int64_t columns = kLongSide * kShortSide / depth / kPanelColumns * kPanelColumns;
  const int64_t layers = hwy::DivCeil(product.depth, depth);
  const int64_t blocks = layers * hwy::DivCeil(product.columns, columns);
  const auto block_at = [&](int64_t index) {
    const int64_t level = index % layers * depth;
    const int64_t column = index / layers * columns;
    Product block = product;
    block.columns = std::min(columns, product.columns - column);
    block.depth = std::min(depth, product.depth - level);
    block.left.data = product.left.At(0, level);
    block.right.data = product.right.At(level, column);
    block.result += column;
    if (level > 0) block.keep = 1;
    return block;
  };
  for (int64_t index = 0; index < blocks; ++index) {
    MultiplyBlock(block_at(index), panels.get(),
                  index + 1 < blocks ? RightFactorOf(block_at(index + 1)) : Prefetcher());
  }
}

}  // namespace
}  // namespace muster::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace muster::kernels {

HWY_EXPORT(MultiplyKernel);

void Multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(MultiplyKernel)(product); }

}  // namespace muster::kernels
#endif
