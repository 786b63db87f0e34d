// The classifier on bags of rows. Steps that start from the same weights add up, which limits how many texts can be
// trained at once. So a whole block works on each text, and its warps share out the bag's rows and then the labels.
#include "cuda/fault.cuh"
#include "cuda/word2vec_rows.cuh"

namespace pydl::cuda {
namespace {

constexpr int kBatch = 8;  // rows that a warp fetches at once
constexpr size_t kMostShared = 40 << 10;

struct Plus {
  __device__ __forceinline__ float operator()(float a, float b) const { return a + b; }
};
struct Larger {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Where a block's vectors lie in its memory.
struct Layout {
  int64_t pitch, labels;
  int warps;

  __host__ __device__ int64_t sum() const { return warps * pitch; }  // after each warp's part of it
  __host__ __device__ int64_t scores() const { return sum() + pitch; }
  __host__ __device__ int64_t slopes() const { return scores() + labels; }
  __host__ __device__ int64_t size() const { return round_up(slopes() + labels, 4); }
};

struct Step {
  const TrainBags& train;
  const TrainBags::Text& text;
  const Layout& layout;
  float* memory;

  __device__ __forceinline__ int warp() const { return static_cast<int>(threadIdx.x) / kWarpSize; }
  __device__ __forceinline__ int width() const { return static_cast<int>(train.descent.input.width); }
  __device__ __forceinline__ float* part() const { return memory + warp() * layout.pitch; }

  // Sets the block's vector to `factor` times the sum of the warps' parts.
  __device__ __forceinline__ void sum_parts(float factor) const {
    __syncthreads();  // the parts are written, and the old vector has been read
    for (int64_t c = threadIdx.x; c < layout.pitch; c += blockDim.x) {
      float sum = 0;
      for (int w = 0; w < layout.warps; ++w) sum += memory[w * layout.pitch + c];
      memory[layout.sum() + c] = factor * sum;
    }
    __syncthreads();  // the vector is whole
  }

  __device__ __forceinline__ void average_bag() const {
    for (int chunk = 0; chunk < width(); chunk += kChunk) {
      Piece sum{};
      for (int64_t first = warp() * kBatch; first < text.size; first += layout.warps * kBatch)
#pragma unroll
        for (int64_t i = first; i < first + kBatch; ++i)
          sum.add(1, Piece::fetch(row_of(train.descent.input, text.ids[lesser(i, text.size - 1)]), chunk,
                                  i < text.size ? width() : 0));
      sum.keep(part(), chunk);
    }
    sum_parts(1.0f / text.size);
  }

  __device__ __forceinline__ void fetch_outputs(int64_t first, int chunk, Piece (&rows)[kBatch]) const {
#pragma unroll
    for (int k = 0; k < kBatch; ++k)
      rows[k] = Piece::fetch(row_of(train.descent.output, first + k), chunk, first + k < layout.labels ? width() : 0);
  }

  __device__ __forceinline__ void score() const {
    for (int64_t first = warp() * kBatch; first < layout.labels; first += layout.warps * kBatch) {
      float parts[kBatch] = {};
      for (int chunk = 0; chunk < width(); chunk += kChunk) {
        Piece rows[kBatch];
        fetch_outputs(first, chunk, rows);
        const Piece mean = Piece::recall(memory + layout.sum(), chunk);
#pragma unroll
        for (int k = 0; k < kBatch; ++k) parts[k] = mean.dot(rows[k], parts[k]);
      }
      const float sum = sum_each(parts);
      if (lane_index() < kBatch && first + lane_index() < layout.labels)
        memory[layout.scores() + first + lane_index()] = sum;
    }
    __syncthreads();  // all scores are written
  }

  __device__ __forceinline__ bool has_label(int64_t label) const {
    bool found = false;
    for (int64_t i = 0; i < text.label_count; ++i) found |= text.labels[i] == label;
    return found;
  }

  // These two write the slopes, and return this thread's part of the loss.

  __device__ __forceinline__ float softmax(const float* scores, float* slopes) const {
    float top = -INFINITY, sum = 0, loss = 0;
    for (int64_t l = threadIdx.x; l < layout.labels; l += blockDim.x) top = fmaxf(top, scores[l]);
    top = combine_group(top, 1, blockDim.x, Larger{});
    for (int64_t l = threadIdx.x; l < layout.labels; l += blockDim.x) sum += slopes[l] = expf(scores[l] - top);
    sum = combine_group(sum, 1, blockDim.x, Plus{});
    for (int64_t l = threadIdx.x; l < layout.labels; l += blockDim.x) {
      const float share = has_label(l) ? 1.0f / text.label_count : 0;
      slopes[l] = slopes[l] / sum - share;
      if (share > 0) loss += share * (top - scores[l] + logf(sum));
    }
    return loss;
  }

  __device__ __forceinline__ float one_vs_all(const float* scores, float* slopes) const {
    float wrong = 0, loss = 0;
    for (int64_t l = threadIdx.x; l < layout.labels; l += blockDim.x) {
      const auto terms = formula::contrast(scores[l], has_label(l) ? -1.0f : 1.0f);
      loss += terms.loss, slopes[l] = terms.slope, wrong += fmaxf(terms.slope, 0);
    }
    const float factor = TrainBags::restraint(text, combine_group(wrong, 1, blockDim.x, Plus{}));
    for (int64_t l = threadIdx.x; l < layout.labels; l += blockDim.x) slopes[l] *= slopes[l] > 0 ? factor : 1;
    return loss;
  }

  __device__ __forceinline__ float take_slopes() const {
    float *scores = memory + layout.scores(), *slopes = memory + layout.slopes();
    const float loss = train.one_vs_all ? one_vs_all(scores, slopes) : softmax(scores, slopes);
    __syncthreads();  // all slopes are written
    return loss;
  }

  __device__ __forceinline__ void descend(float lr) const {
    for (int chunk = 0; chunk < width(); chunk += kChunk) {
      const Piece mean = Piece::recall(memory + layout.sum(), chunk);
      Piece gradient{};
      for (int64_t first = warp() * kBatch; first < layout.labels; first += layout.warps * kBatch) {
        Piece rows[kBatch];
        fetch_outputs(first, chunk, rows);
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          if (first + k >= layout.labels) break;
          const float slope = memory[layout.slopes() + first + k];
          gradient.add(slope, rows[k]);
          mean.add_to(row_of(train.descent.output, first + k), chunk, width(), -lr * slope);
        }
      }
      gradient.keep(part(), chunk);
    }
    sum_parts(1.0f / text.size);
    for (int chunk = 0; chunk < width(); chunk += kChunk) {
      const Piece gradient = Piece::recall(memory + layout.sum(), chunk);
      for (int64_t first = warp() * kBatch; first < text.size; first += layout.warps * kBatch)
        for (int64_t i = first; i < lesser(first + kBatch, text.size); ++i)
          gradient.add_to(row_of(train.descent.input, text.ids[i]), chunk, width(),
                          -lr * static_cast<const float*>(train.row_rates)[text.ids[i]]);
    }
  }
};

// `spill` is the blocks' memory if it is too large to be shared memory, and otherwise null.
__global__ void __launch_bounds__(kMostThreads, 1)
    bags_kernel(const __grid_constant__ TrainBags train, const __grid_constant__ Layout layout, float* spill,
                FaultReporter faults) {
  float* memory = spill ? spill + blockIdx.x * layout.size() : dynamic_shared<float>();
  double loss = 0;
  int64_t trained = 0;
  for (int64_t turn = blockIdx.x; turn < train.count; turn += gridDim.x) {
    const TrainBags::Text text = train.text(turn);
    TrainBags::Flaw flaw = text.flaw;
    for (int64_t i = threadIdx.x; i < text.size; i += blockDim.x)
      if (!train.descent.input.has(text.ids[i])) flaw = {Fault::Index, text.ids[i], train.descent.input.rows};
    if (flaw.fault != Fault::None) faults.report(flaw.fault, flaw.value, flaw.limit);
    if (__syncthreads_or(flaw.fault != Fault::None) || !text.size) continue;
    const Step step{train, text, layout, memory};
    step.average_bag();
    step.score();
    loss += step.take_slopes();
    step.descend(train.descent.lr(turn, train.count));
    trained += threadIdx.x == 0;
  }
  add_totals(train.descent, static_cast<float>(loss), static_cast<float>(trained));
}

}  // namespace

template <>
void Backend::run(const Context& context, const TrainBags& train) {
  const RowTable& output = train.descent.output;
  const int64_t rows = greater(output.rows, train.bags.size / greater(train.texts, 1));
  const Layout layout{round_up(output.width, kChunk), output.rows,
                      power_of_two(ceil_div(rows, kBatch), kMostThreads / kWarpSize)};
  const int64_t resident = resident_threads(context) / (layout.warps * kWarpSize);
  const int64_t blocks = lesser(lesser(train.at_once, train.count), resident);
  const size_t bytes = layout.size() * sizeof(float);
  const bool shared = bytes <= kMostShared;
  const Scratch spill(context, shared ? 1 : blocks * bytes);
  launch(context, bags_kernel, static_cast<unsigned>(blocks), layout.warps * kWarpSize, shared ? bytes : 0, train,
         layout, shared ? nullptr : spill.as<float>(), FaultReporter(context));
}

}  // namespace pydl::cuda
