"""Every public op and layer against PyTorch, on sizes drawn afresh for each run."""
