"""The default generators' seeds and state, where PyTorch also keeps them."""

from pydl._C import manual_seed
from pydl._tensor.sampling import get_rng_state, initial_seed, seed, set_rng_state

__all__ = ["get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]
