// The whole grid sets a bit for each candidate and each better one that would suppress it. One block for each
// list then decides the candidates in order, from those bits alone.
#include "ops/detection/cuda/overlap_matrix.h"

namespace ortops::detection::cuda {
namespace {

constexpr int kTileWords = 4, kTile = kTileWords * kWarp;
constexpr int kDeciders = 1024;  // The threads of the block that decides.

// A bit for each candidate of a tile.
using TileBits = Pack<uint32_t, kTileWords>;

// Neighbouring candidates lie side by side, so that both kernels move whole lines of memory.
struct Matrix {
  TileBits* bits;
  int tiles;

  __device__ TileBits& At(int64_t list, int rival_tile, int rank) const {
    return bits[(list * tiles + rival_tile) * tiles * kTile + rank];
  }
};

// A block takes a tile of candidates and a tile of their rivals, and each thread one candidate.
__global__ void __launch_bounds__(kTile) FindOverlaps(RankedRivals ranked, OverlapRule rule, Matrix matrix) {
  Rival* tile_rivals = DynamicShared<Rival>();
  for (const int64_t list : ListsOfBlock(ranked.keys.count)) {
    const Rival* rivals = ranked.rivals + list * ranked.keys.limit;
    const int count = ranked.keys.Size(list), tiles = CeilDiv(count, kTile), thread = threadIdx.x;
    for (const int pair : ItemsOfBlock(tiles * tiles)) {
      const int own_tile = pair / tiles, rival_tile = pair % tiles, rank = own_tile * kTile + thread;
      if (rival_tile > own_tile) continue;
      tile_rivals[thread] = rivals[Lesser(rival_tile * kTile + thread, count - 1)];
      const Rival self = rivals[Lesser(rank, count - 1)];
      __syncthreads();
      TileBits bits;
#pragma unroll
      for (int word = 0; word < kTileWords; ++word) {
        const int better = Lesser(rank - rival_tile * kTile - word * kWarp, kWarp);
        uint32_t found = 0;
#pragma unroll 4
        for (int bit = 0; bit < better; ++bit) {
          Candidate candidate{self};
          candidate.Meet(tile_rivals[word * kWarp + bit], rule);
          found |= uint32_t{!candidate.Passes(rule)} << bit;
        }
        bits[word] = found;
      }
      matrix.At(list, rival_tile, rank) = bits;
      __syncthreads();
    }
  }
}

// The lanes to keep, given each one's better rivals in the warp. Each round settles at least one more lane,
// and two or three nearly always settle all.
__device__ uint32_t KeptLanes(bool alive, uint32_t rivals) {
  uint32_t kept = __ballot_sync(kAllLanes, alive), guess;
  do {
    guess = kept;
    kept = __ballot_sync(kAllLanes, alive && !(rivals & guess));
  } while (kept != guess);
  return kept;
}

// Each thread takes one candidate of a batch. All meet the survivors of earlier batches at once. Their bits
// for this batch wait in registers, so that the warps can decide in turn without waiting for memory.
__global__ void __launch_bounds__(kDeciders)
    Decide(RankedRivals ranked, Matrix matrix, int most_kept, Survivors survivors) {
  constexpr int kBatchTiles = kDeciders / kTile;
  __shared__ TileBits kept_bits[kMostMatrixRows / kTile];
  const int list = blockIdx.x, count = ranked.keys.Size(list);
  Key* slots = survivors.slots + ranked.first_slots[list];
  int kept = 0;
  for (int first = 0; first < count && kept < most_kept; first += kDeciders) {
    const int rank = first + threadIdx.x, first_tile = first / kTile;
    bool alive = rank < count && ranked.usable[list * ranked.keys.limit + rank];
    uint32_t struck = 0;
#pragma unroll 4
    for (int tile = 0; tile < (alive ? first_tile : 0); ++tile) {
      const TileBits rivals = matrix.At(list, tile, rank), survived = kept_bits[tile];
      for (int word = 0; word < kTileWords; ++word) struck |= rivals[word] & survived[word];
    }
    alive &= struck == 0;
    TileBits near[kBatchTiles];
#pragma unroll
    for (int tile = 0; tile < kBatchTiles; ++tile) {
      near[tile] =
          alive && first_tile + tile <= rank / kTile ? matrix.At(list, first_tile + tile, rank) : TileBits{};
    }
    int place = 0;
#pragma unroll
    for (int warp = 0; warp < kDeciders / kWarp; ++warp) {
      if (first + warp * kWarp >= count) break;
      const uint32_t rivals = near[warp / kTileWords][warp % kTileWords];
      uint32_t& survived = kept_bits[first_tile + warp / kTileWords][warp % kTileWords];
      if (Warp() == warp) {
        const uint32_t lanes = KeptLanes(alive, rivals);
        if (Lane() == 0) survived = lanes;
        place = kept + __popc(lanes & ((1u << Lane()) - 1));
      }
      __syncthreads();
      alive &= !(rivals & survived);
      kept += __popc(survived);
    }
    if (alive && place < most_kept) slots[place] = ranked.keys[list][rank];
  }
  if (threadIdx.x == 0) survivors.counts[list] = Lesser(kept, most_kept);
}

}  // namespace

void SuppressByMatrix(Context& context, const RankedRivals& ranked, const Selection& selection,
                      Survivors survivors) {
  const int64_t lists = ranked.keys.count;
  const int tiles = CeilDiv<int64_t>(ranked.keys.limit, kTile);
  const Scratch<TileBits> bits(context, lists * tiles * tiles * kTile);
  const Matrix matrix{bits.data(), tiles};
  const Grid pairs{GridForLists(lists, tiles * tiles, 1).blocks, kTile, kTile * sizeof(Rival)};
  Launch(context, FindOverlaps, pairs, ranked, selection.rule, matrix);
  Launch(context, Decide, {static_cast<unsigned>(lists), kDeciders}, ranked, matrix, selection.most_kept,
         survivors);
}

}  // namespace ortops::detection::cuda
