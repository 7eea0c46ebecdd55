// From float matrices and what is known of their input to finished tiles in the draft.
#pragma once

#include <span>
#include <vector>

#include "base/memory.hpp"
#include "drywood/quantizer.hpp"
#include "quantize/draft.hpp"
#include "quantize/grid.hpp"
#include "quantize/progress_meter.hpp"

namespace drywood {

/// One of the matrices that read the same input z.
struct Reader {
  std::size_t index;  ///< In the draft.
  Grid weights;
  /// The sum of (wanted output - weights z) zᵀ over the inputs. Empty if the weights are to stay.
  Grid pull;
  std::vector<float> prices;  ///< See `Sensitivity`.
  Grid blocks;                ///< The same. Empty once rows have been pruned.
  /// The share of the prices that is not due to first positions. Their keys and values matter most,
  /// but their inputs are so alike that feedback leaves them next to no error.
  double paid_share;
  Matrix* rounded;  ///< Gets the result. Its bias stays.
};

class MatrixFitter {
 public:
  /// `tokens` is the number of inputs in each sum. `drift` is the share of the pull to follow.
  MatrixFitter(Draft& draft, std::size_t tokens, float drift, Executor& executor)
      : draft_(draft), tokens_(tokens), drift_(drift), executor_(executor) {}

  /// `squares` is the sum of z zᵀ. Returns the memory behind the rounded matrices.
  std::vector<Buffer> fit(const Grid& squares, std::vector<Reader> readers,
                          const ProgressMeter& meter);

  std::vector<TensorLoss>& losses() noexcept { return losses_; }

 private:
  Draft& draft_;
  std::size_t tokens_;
  float drift_;
  Executor& executor_;
  std::vector<TensorLoss> losses_;
};

}  // namespace drywood
