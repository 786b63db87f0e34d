"""Language models: n-gram, recurrent, and mixtures of them."""
