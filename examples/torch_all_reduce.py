"""A PyTorch all-reduce on CPUs. With torch installed:

mohair run --gang -n 4 -- python examples/torch_all_reduce.py
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")  # A gang has the variables that env:// reads.
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {total.item()}")
dist.destroy_process_group()
