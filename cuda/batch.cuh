// One launch over many arrays. Their descriptions travel in the kernel's arguments, which a graph records, so nothing
// is copied from the host.
#pragma once

#include "cuda/threads.cuh"

namespace pydl::cuda {

// A kernel's arguments may take 4 KB.
template <class Item, int kMost>
struct Batch {
  int count;
  int first_block[kMost + 1];
  Item items[kMost];

  bool has_room(int64_t more_blocks) const { return count < kMost && blocks() + more_blocks < int64_t{1} << 31; }
  int blocks() const { return first_block[count]; }

  void add(const Item& item, int64_t blocks) {
    items[count] = item;
    first_block[count + 1] = first_block[count] + static_cast<int>(blocks);
    ++count;
  }

  // The item of this block.
  __device__ __forceinline__ int find() const {
    int i = 0;
    for (int end = count; end - i > 1;) {
      const int middle = (i + end) / 2;
      if (first_block[middle] <= static_cast<int>(blockIdx.x))
        i = middle;
      else
        end = middle;
    }
    return i;
  }
  __device__ __forceinline__ int block_in(int item) const { return blockIdx.x - first_block[item]; }
};

// Fills `batch` with the items, which take blocks_of(item) > 0 blocks each, and calls run(last) whenever it is full
// and at the end.
template <class Item, int kMost, class Blocks, class Run>
void for_batches(Batch<Item, kMost>& batch, const Item* items, int64_t count, Blocks blocks_of, Run run) {
  for (int64_t done = 0; done < count; run(done == count)) {
    batch.count = batch.first_block[0] = 0;
    do batch.add(items[done], blocks_of(items[done]));
    while (++done < count && batch.has_room(blocks_of(items[done])));
  }
}

}  // namespace pydl::cuda
