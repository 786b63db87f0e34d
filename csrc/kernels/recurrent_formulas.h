// What a recurrent cell does to one hidden unit once the products are known, for both devices.
#pragma once

#include "kernels/elementwise_formulas.h"
#include "kernels/recurrent.h"

namespace pydl::formula {

struct LibraryCurves {
  template <class T>
  static PYDL_INLINE T logistic(T x) {
    return sigmoid(x);
  }
  template <class T>
  static PYDL_INLINE T squash(T x) {
    return tanh(x);
  }
};

// A unit's entries of RecurrentTrace.
template <Cell kCell, class T, class Curves = LibraryCurves>
struct CellUnit {
  static constexpr int kGates = gate_count(kCell);
  static constexpr bool kHasMemo = kGates > 1;

  T gates[kGates], previous, memo;

  // Each gate holds the sum of both its products, but for a GRU's n, whose recurrent product is the memo.
  // Activates them, sets an LSTM's `c`, and returns h.
  PYDL_INLINE T advance([[maybe_unused]] T& c) {
    if constexpr (kCell == Cell::Lstm) {
      gates[0] = Curves::logistic(gates[0]), gates[1] = Curves::logistic(gates[1]);
      gates[2] = Curves::squash(gates[2]), gates[3] = Curves::logistic(gates[3]);
      c = cell_state();
      return gates[3] * Curves::squash(c);
    } else if constexpr (kCell == Cell::Gru) {
      gates[0] = Curves::logistic(gates[0]), gates[1] = Curves::logistic(gates[1]);
      gates[2] = Curves::squash(gates[2] + gates[0] * memo);
      return (T(1) - gates[1]) * gates[2] + gates[1] * previous;
    } else {
      return gates[0] = kCell == Cell::Tanh ? Curves::squash(gates[0]) : relu(gates[0]);
    }
  }

  // Gives the gradients of both products. Turns `dh` and `dc` into those of the state before the token, leaving
  // out what reaches h through the recurrent product.
  PYDL_INLINE void retreat(T& dh, [[maybe_unused]] T& dc, T (&dprojected)[kGates], T (&drecurrent)[kGates]) const {
    if constexpr (kCell == Cell::Lstm) {
      const T i = gates[0], f = gates[1], g = gates[2], o = gates[3], squashed = Curves::squash(cell_state());
      dc = dc + dh * o * tanh_slope(squashed);
      dprojected[0] = dc * g * sigmoid_slope(i);
      dprojected[1] = dc * memo * sigmoid_slope(f);
      dprojected[2] = dc * i * tanh_slope(g);
      dprojected[3] = dh * squashed * sigmoid_slope(o);
      dc = dc * f;
    } else if constexpr (kCell == Cell::Gru) {
      const T r = gates[0], z = gates[1], n = gates[2];
      dprojected[2] = dh * (T(1) - z) * tanh_slope(n);
      dprojected[1] = dh * (previous - n) * sigmoid_slope(z);
      dprojected[0] = dprojected[2] * memo * sigmoid_slope(r);
    } else {
      dprojected[0] = kCell == Cell::Tanh ? dh * tanh_slope(gates[0]) : select(gates[0] <= T(0), T(0), dh);
    }
    for (int g = 0; g < kGates; ++g) drecurrent[g] = dprojected[g];
    if constexpr (kCell == Cell::Gru) {
      drecurrent[2] = dprojected[2] * gates[0];
      dh = dh * gates[1];
    } else {
      dh = T(0);
    }
  }

 private:
  PYDL_INLINE T cell_state() const { return gates[1] * memo + gates[0] * gates[2]; }
  static PYDL_INLINE T sigmoid_slope(T y) { return y * (T(1) - y); }
  static PYDL_INLINE T tanh_slope(T y) { return T(1) - y * y; }
};

}  // namespace pydl::formula
